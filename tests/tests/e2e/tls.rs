//! A worker that connects as in production: by a profile, with mTLS, an API key and a namespace.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use permitslip_tests::{POLICY, Rig, Step, Worker, temporal, until};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use temporalio_client::envconfig::{DataSource, LoadClientConfigProfileOptions};
use temporalio_client::{Client, ClientOptions};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::outcomes::receipt;

const NAMESPACE: &str = "shop";
const API_KEY: &str = "a-key-for-this-test";

/// Temporal's development server speaks no TLS, so this stands in front of it, on loopback. It
/// drops a client that has no certificate, and a request that has no API key.
async fn front(tls: ServerConfig, server: String) -> SocketAddr {
    let (listener, tls) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), TlsAcceptor::from(Arc::new(tls)));
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(tls.clone(), client, server.clone()));
        }
    });
    address
}

async fn relay(tls: TlsAcceptor, client: TcpStream, server: String) -> anyhow::Result<()> {
    let client = TokioIo::new(tls.accept(client).await?);
    let server = TokioIo::new(TcpStream::connect(server).await?);
    let (sender, link) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), server).await?;
    tokio::spawn(link);
    let forward = service_fn(move |request: hyper::Request<hyper::body::Incoming>| {
        let mut sender = sender.clone();
        async move {
            let key = request.headers().get("authorization");
            anyhow::ensure!(key.is_some_and(|key| *key == format!("Bearer {API_KEY}")));
            Ok(sender.send_request(request).await?)
        }
    });
    let http2 = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    Ok(http2.serve_connection(client, forward).await?)
}

async fn connect(profile: String) -> anyhow::Result<Client> {
    let source = DataSource::Data(profile.into());
    let from = LoadClientConfigProfileOptions::builder().config_source(source).disable_env(true);
    let (connection, options) = ClientOptions::load_from_config(from.build()).unwrap();
    Ok(Client::connect(connection, options).await?)
}

#[tokio::test]
async fn an_approval_goes_through_mtls_with_an_api_key_in_another_namespace() {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "a test's authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let issue = |name: &str| {
        let (key, params) = (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]));
        (params.unwrap().signed_by(&key, &authority).unwrap(), key)
    };
    let mut roots = RootCertStore::empty();
    roots.add(authority.der().clone()).unwrap();
    let (certificate, key) = issue("127.0.0.1");
    #[allow(deprecated, reason = "ring is the one provider that is built beside Temporal")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), ring.clone());
    let mut tls = ServerConfig::builder_with_provider(ring)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap())
        .unwrap();
    tls.alpn_protocols = vec![b"h2".into()];

    let server = temporal().await;
    let temporal = |args: &[&str]| {
        let mut command = Command::new(server.cli());
        command.args(args).args(["--address", &server.address(), "--namespace", NAMESPACE]);
        command.output().unwrap().status.success()
    };
    assert!(temporal(&["operator", "namespace", "create"]));
    until("the namespace is known", async || temporal(&["workflow", "count"])).await;

    let address = front(tls, server.address()).await;
    let anonymous = format!(
        "[profile.default]\naddress = '{address}'\nnamespace = '{NAMESPACE}'\napi_key = '{API_KEY}'\n\
         [profile.default.tls]\nserver_ca_cert_data = '''{}'''\n",
        authority.pem()
    );
    let (certificate, key) = issue("worker");
    let (certificate, key) = (certificate.pem(), key.serialize_pem());
    let profile =
        format!("{anonymous}client_cert_data = '''{certificate}'''\nclient_key_data = '''{key}'''");
    assert!(connect(anonymous).await.is_err());

    let mut rig = Rig::new(POLICY).await;
    rig.client = connect(profile.clone()).await.unwrap();
    let site = rig.site.clone();
    let _worker = Worker::start(async move || {
        let client = connect(profile).await.unwrap();
        (client.clone(), site.options(&client, site.tools().await))
    });
    let run = rig.start(Step::refund(9000)).await;
    let request = rig.request().await;
    assert_eq!(request.decision.subject.run.namespace, NAMESPACE);
    rig.approve(&request).await;
    assert_eq!(receipt(&run.outcome().await), "paid 9000");
}
