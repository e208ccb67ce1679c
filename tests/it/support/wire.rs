//! A raw connection to the proxy, for what curl will not send and for watching an answer arrive.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{PATIENCE, Reply, assert_no_secret};

pub struct Wire<S = TcpStream>(BufReader<S>);

pub type Tunnel = Wire<StreamOwned<ClientConnection, TcpStream>>;

impl Wire {
    pub fn connect(address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    /// Shakes hands as `name`, trusting only `ca`.
    pub fn start_tls(self, name: &str, ca: &Path) -> std::io::Result<Tunnel> {
        let config = trusting(ca);
        let name = ServerName::try_from(name.to_owned()).unwrap();
        let mut tls = ClientConnection::new(Arc::new(config), name).unwrap();
        let mut socket = self.0.into_inner();
        tls.complete_io(&mut socket)?;
        Ok(Wire(BufReader::new(StreamOwned::new(tls, socket))))
    }
}

pub fn trusting(ca: &Path) -> ClientConfig {
    let mut roots = RootCertStore::empty();
    let ca = CertificateDer::from_pem_file(ca).unwrap();
    roots.add(ca).unwrap();
    ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth()
}

impl Tunnel {
    pub fn leaf(&self) -> Vec<u8> {
        self.0.get_ref().conn.peer_certificates().unwrap()[0].to_vec()
    }

    /// Closes the connection, and waits until the proxy has noticed.
    pub fn hang_up(mut self) {
        let socket = &self.0.get_ref().sock;
        socket.shutdown(std::net::Shutdown::Write).unwrap();
        assert!(self.reply().is_none());
    }
}

impl<S: Read + Write> Wire<S> {
    /// Sends a request such as `GET /v1/items`, with these header lines, and reads its answer.
    #[track_caller]
    pub fn ask(&mut self, request: &str, headers: &[&str]) -> Reply {
        self.send_head(request, headers);
        self.reply().expect("the proxy hung up without an answer")
    }

    pub fn send_head(&mut self, request: &str, headers: &[&str]) {
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        self.send(format!("{request} HTTP/1.1\r\n{headers}\r\n"));
    }

    /// A proxy that has seen enough may hang up early, so only the next read tells what happened.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let stream = self.0.get_mut();
        let _ = stream.write_all(bytes.as_ref()).and(stream.flush());
    }

    /// The next answer with its whole body, or `None` if the proxy hangs up first.
    pub fn reply(&mut self) -> Option<Reply> {
        let mut reply = self.head()?;
        if reply.header("transfer-encoding").is_some() {
            while let chunk = self.chunk()?
                && !chunk.is_empty()
            {
                reply.body.extend(chunk);
            }
        } else if let Some(length) = reply.header("content-length") {
            reply.body = self.take(length.parse().unwrap())?;
        }
        assert_no_secret("an answer", &[reply.head.as_bytes(), &reply.body].concat());
        Some(reply)
    }

    pub fn head(&mut self) -> Option<Reply> {
        self.wait()?;
        Reply::read_head(&mut self.0)
    }

    /// The next chunk of a chunked body: empty at its end, `None` if it breaks off.
    pub fn chunk(&mut self) -> Option<Vec<u8>> {
        self.wait()?;
        let mut size = String::new();
        self.0.read_line(&mut size).ok()?;
        let chunk = self.take(usize::from_str_radix(size.trim(), 16).ok()?)?;
        self.take(2).map(|_| chunk)
    }

    /// Reads chunks until what they hold ends with `ending`.
    #[track_caller]
    pub fn chunks_until(&mut self, ending: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(ending) {
            let chunk = self.chunk().filter(|chunk| !chunk.is_empty());
            text += str::from_utf8(&chunk.expect("the body ended early")).unwrap();
        }
        text
    }

    pub fn into_inner(self) -> S {
        self.0.into_inner()
    }

    /// Reads answers until the proxy hangs up.
    pub fn replies_until_closed(&mut self) -> Vec<Reply> {
        std::iter::from_fn(|| self.reply()).collect()
    }

    pub fn take(&mut self, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).ok().map(|()| bytes)
    }

    /// Waits for a byte or a hang-up. Silence must not pass for the latter.
    fn wait(&mut self) -> Option<()> {
        match self.0.fill_buf() {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                panic!("the proxy neither answered nor hung up")
            }
            Ok([_, ..]) => Some(()),
            Ok([]) | Err(_) => None,
        }
    }
}
