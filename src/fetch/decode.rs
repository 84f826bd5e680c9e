//! Undoes a `Content-Encoding` that an origin applied although we asked for none.

use std::io;
use std::pin::Pin;

use async_compression::tokio::bufread::{
    BrotliDecoder, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder,
};
use async_compression::zstd::DParameter;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt};
use tokio::sync::Semaphore;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::http::{Blocks, headers};
use crate::refusal::{Code, Refusal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coding {
    Gzip,
    Deflate,
    Brotli,
    Zstd,
}

/// The codings in the order that they were applied.
pub fn codings(head: &HeaderMap) -> Result<Vec<Coding>, Refusal> {
    let unusable = |why| Refusal::new(Code::UpstreamProtocol, format!("the file is encoded {why}"));
    let mut codings = Vec::new();
    for word in headers::words(head, &CONTENT_ENCODING) {
        codings.push(match word.to_ascii_lowercase().as_str() {
            "gzip" | "x-gzip" => Coding::Gzip,
            "deflate" => Coding::Deflate,
            "br" => Coding::Brotli,
            "zstd" => Coding::Zstd,
            "compress" | "x-compress" | "dcb" | "dcz" | "aes128gcm" => {
                return Err(unusable("in a way that fetchgate cannot decode"));
            }
            // Stored objects carry `UTF-8`, `aws-chunked` and the like by mistake.
            _ => continue,
        });
    }
    if codings.len() > MAX_CODINGS {
        return Err(unusable("too many times over"));
    }
    Ok(codings)
}

pub fn decode(encoded: Blocks, coding: Coding) -> Blocks {
    let decoded = async move {
        let busy =
            |_| Refusal::new(Code::Overloaded, "too many files are being decompressed at once");
        let is_heavy = matches!(coding, Coding::Brotli | Coding::Zstd);
        let permit = is_heavy.then(|| HEAVY_DECODERS.try_acquire().map_err(busy)).transpose()?;
        let reader = decoder(encoded, coding).await.map_err(refuse)?;
        let blocks = ReaderStream::with_capacity(reader, BLOCK).map_err(refuse);
        Ok::<_, Refusal>(blocks.inspect(move |_| _ = &permit))
    };
    stream::once(decoded).try_flatten().boxed()
}

async fn decoder(encoded: Blocks, coding: Coding) -> io::Result<Pin<Box<dyn AsyncRead + Send>>> {
    let mut input = StreamReader::new(encoded.map_err(io::Error::other));
    let Some(&first) = input.fill_buf().await?.first() else {
        return Err(io::ErrorKind::UnexpectedEof.into());
    };
    // Reading on after the first member finds both further members and trailing junk, and takes
    // the input to its end, where its own checks run.
    macro_rules! to_the_end {
        ($decoder:expr) => {{
            let mut decoder = $decoder;
            decoder.multiple_members(true);
            Box::pin(decoder)
        }};
    }
    Ok(match coding {
        Coding::Gzip => to_the_end!(GzipDecoder::new(input)),
        Coding::Deflate if first & 0x8f == 0x08 => to_the_end!(ZlibDecoder::new(input)),
        // Some origins leave out the zlib wrapper.
        Coding::Deflate => to_the_end!(DeflateDecoder::new(input)),
        // The large-window extension is not part of `br`, and may ask for a gigabyte.
        Coding::Brotli if first & 0x7f == 0x11 => {
            return Err(io::Error::other("its window is too large"));
        }
        Coding::Brotli => Box::pin(single_member(BrotliDecoder::new(input))),
        // RFC 9659 caps the window at 8 MiB.
        Coding::Zstd => {
            to_the_end!(ZstdDecoder::with_params(input, &[DParameter::window_log_max(23)]))
        }
    })
}

/// Brotli has no second member, and one would get round the check of the window.
fn single_member<R: tokio::io::AsyncBufRead + Send + Unpin>(
    decoder: BrotliDecoder<R>,
) -> impl AsyncRead + Send {
    StreamReader::new(stream::try_unfold(decoder, async |mut decoder| {
        let mut block = bytes::BytesMut::with_capacity(BLOCK);
        if decoder.read_buf(&mut block).await? > 0 {
            return Ok(Some((block, decoder)));
        }
        match decoder.get_mut().fill_buf().await? {
            [] => Ok(None),
            _ => Err(io::Error::other("bytes follow its end")),
        }
    }))
}

/// The input's own refusal, or else the decoder's complaint.
fn refuse(error: io::Error) -> Refusal {
    error.downcast::<Refusal>().unwrap_or_else(|error| {
        Refusal::new(Code::UpstreamProtocol, format!("the file is badly compressed: {error}"))
    })
}

const MAX_CODINGS: usize = 2;
const BLOCK: usize = 64 << 10;
/// Each may hold a window of up to 16 MiB.
static HEAVY_DECODERS: Semaphore = Semaphore::const_new(64);
