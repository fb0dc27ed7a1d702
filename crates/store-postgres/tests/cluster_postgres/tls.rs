use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;

fn named(host: &str, common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([host.into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn authority(mut params: CertificateParams) -> CertifiedIssuer<'static, KeyPair> {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

/// A server that takes only TLS connections.
struct Secured(Postgres);

impl Secured {
    fn file(&self, name: &str, text: &str) -> PathBuf {
        self.0.write_file(name, text).unwrap()
    }

    fn present(&self, certificate: &str, key: &KeyPair, method: &str) {
        self.file("data/server.crt", certificate);
        self.file("data/server.key", &key.serialize_pem());
        self.file("data/postgresql.auto.conf", "ssl = on\nssl_ca_file = '../ca.pem'\n");
        self.file("data/pg_hba.conf", &format!("hostssl all all 127.0.0.1/32 {method}\n"));
        self.0.restart().unwrap();
    }

    fn open(&self, query: &str) -> Result<PostgresStore, StoreError> {
        PostgresStore::open_or_create(&format!("{}?{query}", self.0.url()))
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn cluster_certificates_are_always_checked() {
    let server = Secured(Postgres::start().unwrap());
    let (ca, key) = (authority(named("ca.test", "ca")), KeyPair::generate().unwrap());
    let roots = format!("sslrootcert={}", server.file("ca.pem", &ca.pem().replace('\n', "\r\n")).display());
    let stranger = authority(named("127.0.0.1", "stranger"));
    let other_roots = format!("sslrootcert={}", server.file("other.pem", &stranger.pem()).display());
    let signed = |params: CertificateParams| params.signed_by(&key, &ca).unwrap().pem();
    misconfigured(server.open(&roots), "doesn't offer TLS");

    server.present(&signed(named("127.0.0.1", "db")), &key, "scram-sha-256");
    let store = server.open(&format!("sslmode=verify-full&channel_binding=require&{roots}")).unwrap();
    let store = store.with_ingest_login().unwrap();
    assert!(!store.url().contains(PASSWORD));
    store.append(Writer::claim(&store, "a").await.append(0, &[7; 100_000])).await.unwrap();
    misconfigured(server.open("sslmode=disable"), "pg_hba.conf");
    misconfigured(server.open("sslmode=require"), "sslrootcert");
    misconfigured(server.open("sslmode=verify-ca"), "needs sslrootcert");
    misconfigured(server.open(&format!("sslmode=verify-ca&{other_roots}")), "UnknownIssuer");
    misconfigured(server.open("sslrootcert=absent.pem"), "absent.pem");

    server.present(&signed(named("db.test", "db")), &key, "cert");
    let client = server.file("client.pem", &(signed(named("client.test", "postgres")) + &key.serialize_pem()));
    let client = format!("{roots}&sslcert={0}&sslkey={0}", client.display());
    misconfigured(server.open(&client), "not valid for name");
    misconfigured(server.open(&format!("sslmode=verify-ca&{roots}")), "client certificate");
    server.open(&format!("sslmode=verify-ca&{client}")).unwrap();

    // As `openssl req -x509` makes them.
    server.present(&stranger.pem(), stranger.key(), "scram-sha-256");
    server.open(&other_roots).unwrap();
    misconfigured(server.open(&roots), "TLS failed");
    let mut expired = named("127.0.0.1", "expired");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let expired = authority(expired);
    server.present(&expired.pem(), expired.key(), "scram-sha-256");
    misconfigured(server.open(&format!("sslrootcert={}", server.file("old.pem", &expired.pem()).display())), "expired");
}
