//! An operator's own CA, and the notice when a client does not trust ours.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::harness::{Ca, Gate, Origin, Reply, Request, Setup, client_config};

const OWN: &str = "tls.ca_cert = 'chain.pem'\ntls.ca_key = 'own.key'";

async fn with_ca(origin: &Origin, chain: &str, key: &str) -> Setup {
    let setup = Setup::new(&[origin], OWN).await;
    setup.sandbox.write("chain.pem", chain);
    setup.sandbox.write("own.key", key);
    setup
}

fn ca_params(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

/// A download by a client that trusts nothing but `root`.
async fn assert_serves_under(root: &str, gate: &Gate, origin: &Origin) {
    let connection = gate.connect(&origin.url("/")).await;
    let mut connection =
        connection.start_tls("files.test", client_config(root, &[])).await.unwrap();
    connection.send(Request::get(origin.url("/"))).await.assert_ok("file");
}

#[tokio::test]
async fn an_own_root_signs_and_is_published_and_no_other_ca_is_made() {
    let (origin, ca) = (Origin::serving(Reply::ok("file")), Ca::new("corporate root"));
    let gate = with_ca(&origin, &ca.pem(), &ca.key_pem()).await.start().await;
    assert_serves_under(&ca.pem(), &gate, &origin).await;
    assert_eq!(gate.ca_pem(), ca.pem());
    assert!(!gate.sandbox.path("state/ca").exists());
}

#[tokio::test]
async fn under_an_intermediate_a_client_needs_only_the_root() {
    let origin = Origin::serving(Reply::ok("file"));
    let key = || KeyPair::generate().unwrap();
    let root = CertifiedIssuer::self_signed(ca_params("root"), key()).unwrap();
    let p384 = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    let upper = CertifiedIssuer::signed_by(ca_params("upper"), key(), &root).unwrap();
    let own = CertifiedIssuer::signed_by(ca_params("own"), p384, &upper).unwrap();
    let chain = [own.pem(), upper.pem(), root.pem()].concat();
    let gate = with_ca(&origin, &chain, &own.key().serialize_pem()).await.start().await;
    assert_serves_under(&root.pem(), &gate, &origin).await;
}

#[tokio::test]
async fn an_rsa_ca_whose_name_repeats_an_attribute_signs_under_that_very_name() {
    let origin = Origin::serving(Reply::ok("file"));
    let mut params = ca_params("as Active Directory names them");
    params.distinguished_name.push(DnType::OrganizationalUnitName, "security");
    params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 11]), "agents");
    let key = KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap();
    let root = params.self_signed(&key).unwrap().pem();
    let gate = with_ca(&origin, &root, &key.serialize_pem()).await.start().await;
    assert_serves_under(&root, &gate, &origin).await;
}

#[tokio::test]
async fn a_certificate_that_cannot_sign_is_a_config_error() {
    let (origin, ca) = (Origin::tls().echoing(), Ca::new("root"));
    let (leaf, key) = ca.issue("leaf.test");
    let mut expired = ca_params("expired");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for (certificate, says) in [
        (leaf.pem(), "is not a CA's"),
        (ca.pem(), "do not belong together"),
        (expired.self_signed(&key).unwrap().pem(), "has expired"),
    ] {
        let setup = with_ca(&origin, &certificate, &key.serialize_pem()).await;
        setup.run(&["serve"]).await.assert_exit(2).assert_says(says);
    }
}

#[tokio::test]
async fn a_reload_switches_to_a_new_ca() {
    let (origin, ca) = (Origin::serving(Reply::ok("file")), Ca::new("next root"));
    let gate = Gate::start(&[&origin], "").await;
    assert_serves_under(&gate.ca_pem(), &gate, &origin).await;
    gate.sandbox.write("chain.pem", ca.pem());
    gate.sandbox.write("own.key", ca.key_pem());
    gate.reload(OWN).await;
    assert_serves_under(&ca.pem(), &gate, &origin).await;
    assert_eq!(gate.ca_pem(), ca.pem());
}

#[tokio::test]
async fn when_a_client_rejects_our_certificate_the_log_names_the_fix() {
    let origin = Origin::serving(Reply::ok("file"));
    let gate = Gate::start(&[&origin], "").await;
    assert!(gate.connect(&origin.url("/")).await.start_tls_to_origin("files.test").await.is_err());
    let notice = gate.says("rejected fetchgate's certificate").await;
    let bundle = gate.sandbox.path("state/public/ca-bundle.pem");
    assert!(notice.contains(bundle.to_str().unwrap()), "{notice}");
    assert!(notice.contains("--tunnel files.test"), "{notice}");
    assert_eq!(gate.audit.nth(0).await["code"], "tls_error");
}
