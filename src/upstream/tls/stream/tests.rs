//! The stream against rustls's own server, whose records can be cut up, spoiled or withheld.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::cipher_suite::{
    TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 as TLS12, TLS13_AES_128_GCM_SHA256 as TLS13,
};
use rustls::{AlertDescription, CertificateError, ServerConnection, SupportedCipherSuite};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::yield_now;

use super::*;
use crate::budget::{Budget, Category, Holder};
use crate::http::tests::{server_name, socket_pair, tls_pair};

#[derive(Clone, Copy, Debug)]
struct Setup {
    suite: &'static SupportedCipherSuite,
    /// In the certificate.
    names: usize,
    is_trusted: bool,
    largest_record: Option<usize>,
    /// How many bytes the origin sends at a time.
    piece: usize,
}

const USUAL: Setup =
    Setup { suite: &TLS13, names: 1, is_trusted: true, largest_record: None, piece: usize::MAX };

struct Origin {
    tls: ServerConnection,
    socket: TcpStream,
    piece: usize,
}

impl Setup {
    /// The client's end, and the origin's unless its handshake failed.
    async fn attempt(self) -> (io::Result<TlsStream>, io::Result<Origin>) {
        let pair = || tls_pair(*self.suite, &[*self.suite], self.names);
        let ((mut server, client), (near, socket)) = (pair(), socket_pair().await);
        let client = if self.is_trusted { client } else { pair().1 };
        server.max_fragment_size = self.largest_record;
        socket.set_nodelay(true).unwrap();
        let wire = Wire::new(near, Budget::for_tests().memory(Category::Buffer, Holder::NONE));
        let session = UnbufferedClientConnection::new(Arc::new(client), server_name()).unwrap();
        let mut tls = ServerConnection::new(Arc::new(server)).unwrap();
        tls.set_buffer_limit(None);
        let mut origin = Origin { tls, socket, piece: self.piece };
        tokio::join!(TlsStream::connect(session, wire), async {
            while origin.tls.is_handshaking() {
                origin.receive().await?;
                let records = origin.seal(&[]);
                origin.send(&records).await?;
            }
            Ok(origin)
        })
    }

    async fn connect(self) -> (TlsStream, Origin) {
        let (stream, origin) = self.attempt().await;
        (stream.unwrap(), origin.unwrap())
    }
}

impl Origin {
    /// The records for `bytes`, after any that rustls has queued.
    fn seal(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.tls.writer().write_all(bytes).unwrap();
        let mut records = Vec::new();
        while self.tls.wants_write() {
            self.tls.write_tls(&mut records).unwrap();
        }
        records
    }

    fn seal_last(&mut self, bytes: &[u8]) -> Vec<u8> {
        let records = self.seal(bytes);
        self.tls.send_close_notify();
        [records, self.seal(&[])].concat()
    }

    async fn send(&mut self, records: &[u8]) -> io::Result<()> {
        for piece in records.chunks(self.piece) {
            self.socket.write_all(piece).await?;
            yield_now().await;
        }
        Ok(())
    }

    async fn receive(&mut self) -> io::Result<()> {
        let mut block = [0; 1024];
        let count = self.socket.read(&mut block).await?;
        if self.tls.read_tls(&mut &block[..count])? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.tls.process_new_packets().map(drop).map_err(io::Error::other)
    }

    /// Panics unless a close_notify ends it.
    async fn read_to_end(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        while self.tls.reader().read_to_end(&mut bytes).is_err() {
            self.receive().await.unwrap();
        }
        bytes
    }
}

fn file(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

/// What is read, `room` bytes at a time, from an origin that sends `records` and hangs up.
async fn read(
    stream: &mut TlsStream,
    room: usize,
    mut origin: Origin,
    records: Vec<u8>,
) -> (Vec<u8>, io::Result<()>) {
    tokio::spawn(async move { origin.send(&records).await });
    let (mut bytes, mut block) = (Vec::new(), vec![0; room]);
    loop {
        match stream.read(&mut block).await {
            Ok(count @ 1..) => bytes.extend_from_slice(&block[..count]),
            ended => return (bytes, ended.map(drop)),
        }
    }
}

fn cause(error: &io::Error) -> &Error {
    error.get_ref().unwrap().downcast_ref().unwrap()
}

#[tokio::test]
async fn a_file_arrives_whole_however_its_records_and_reads_are_cut() {
    let file = file(300_000);
    for suite in [&TLS12, &TLS13] {
        for (largest_record, piece, room) in [
            (None, usize::MAX, 128 << 10),
            (None, usize::MAX, 7),
            (None, 997, 16 << 10),
            (Some(64), 4099, 5000),
            (Some(16_000), 50_000, 20_000),
        ] {
            // The certificate takes several records, and more than a small block.
            let setup = Setup { suite, largest_record, piece, names: 2000, ..USUAL };
            let (mut stream, mut origin) = setup.connect().await;
            let records = origin.seal_last(&file);
            let (bytes, ended) = read(&mut stream, room, origin, records).await;
            assert!(ended.is_ok() && bytes == file, "{setup:?}: {ended:?}");
        }
    }
}

#[tokio::test]
async fn a_cut_anywhere_is_not_taken_for_the_end() {
    for missing in 1..=120 {
        let (mut stream, mut origin) = USUAL.connect().await;
        let mut records =
            [origin.seal(&file(100)[..50]), origin.seal_last(&file(100)[50..])].concat();
        records.truncate(records.len() - missing);
        let (bytes, ended) = read(&mut stream, 1024, origin, records).await;
        assert_eq!(ended.unwrap_err().kind(), ErrorKind::UnexpectedEof, "{missing}");
        assert!(file(100).starts_with(&bytes));
    }
}

#[tokio::test]
async fn nothing_of_a_spoiled_record_or_behind_it_is_ever_read() {
    for suite in [&TLS12, &TLS13] {
        // The first three bytes are a type and a version, which TLS 1.3 does not use.
        for at in 3..28 {
            let (mut stream, mut origin) = Setup { suite, ..USUAL }.connect().await;
            let mut records =
                [origin.seal(b"before"), origin.seal(b"spoiled"), origin.seal_last(b"behind")];
            records[1][at] ^= 1;
            let (bytes, ended) = read(&mut stream, 1024, origin, records.concat()).await;
            assert!(bytes == b"before" && ended.is_err(), "{suite:?}, {at}: {bytes:?}, {ended:?}");
            assert!(stream.read(&mut [0; 64]).await.is_err());
        }
    }
}

#[tokio::test]
async fn what_follows_a_close_notify_is_ignored() {
    let (mut stream, mut origin) = USUAL.connect().await;
    let records = [origin.seal_last(b"all"), b"junk".to_vec()].concat();
    let (bytes, ended) = read(&mut stream, 1024, origin, records).await;
    assert_eq!((&bytes[..], ended.unwrap()), (&b"all"[..], ()));
    assert_eq!(stream.read(&mut [0; 64]).await.unwrap(), 0);
}

#[tokio::test]
async fn both_ends_send_at_once_while_the_keys_change() {
    let (file, (mut stream, mut origin)) = (file(3 << 20), USUAL.connect().await);
    let mut records = origin.seal(&file[..100_000]);
    origin.tls.refresh_traffic_keys().unwrap();
    records.extend(origin.seal_last(&file[100_000..]));
    let client = async {
        // Each write finds records that have come and are not read yet.
        let (mut bytes, mut block) = (Vec::new(), [0; 5000]);
        for piece in file.chunks(100_000) {
            let count = stream.read(&mut block).await.unwrap();
            bytes.extend_from_slice(&block[..count]);
            stream.write_all(piece).await.unwrap();
        }
        stream.shutdown().await.unwrap();
        stream.read_to_end(&mut bytes).await.unwrap();
        bytes
    };
    let sender = origin.socket.as_fd().try_clone_to_owned().unwrap();
    let mut sender = TcpStream::from_std(sender.into()).unwrap();
    let (down, up, sent) = tokio::join!(client, origin.read_to_end(), sender.write_all(&records));
    assert!(sent.is_ok() && down == file && up == file);
}

#[tokio::test]
async fn an_origin_is_told_why_its_certificate_is_refused() {
    let (stream, origin) = Setup { is_trusted: false, ..USUAL }.attempt().await;
    assert_eq!(cause(&stream.err().unwrap()), &CertificateError::BadSignature.into());
    assert_eq!(
        cause(&origin.err().unwrap()),
        &Error::AlertReceived(AlertDescription::DecryptError)
    );
}

#[tokio::test]
async fn a_handshake_message_in_tiny_records_cannot_fill_memory() {
    let setup = Setup { names: 3000, largest_record: Some(32), piece: 4096, ..USUAL };
    let error = setup.attempt().await.0.err().unwrap();
    assert!(error.to_string().contains("over 64 KiB"), "{error}");
}
