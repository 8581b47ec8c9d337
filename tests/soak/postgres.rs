//! PostgreSQL's STARTTLS, in front of two scripted servers.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use test_support::postgres::{GSS_REQUEST, SSL_REQUEST, STARTUP, cancel, welcome};
use test_support::{Client, Connection, Upstream, connect_from, echo, reset};

use crate::origin::{TEXT, some_part};

const KEY_LENGTH: usize = 16;

/// The number of the server that got it, and its bytes.
type Packet = (u8, Vec<u8>);

/// Each gives a session a key that starts with its own number, and then echoes.
pub(crate) struct Servers {
    pub(crate) upstreams: [Upstream; 2],
    /// Each first packet that started no session.
    others: Arc<Mutex<Vec<Packet>>>,
}

impl Servers {
    pub(crate) fn start() -> Self {
        let others = Arc::<Mutex<Vec<_>>>::default();
        let upstreams = [b'0', b'1'].map(|number| {
            let others = Arc::clone(&others);
            Upstream::with(move |mut stream| {
                let mut packet = vec![0; 4096];
                let length = stream.read(&mut packet)?;
                packet.truncate(length);
                if packet != STARTUP {
                    others.lock().unwrap().extend((length > 0).then_some((number, packet)));
                    return Ok(());
                }
                let rest = std::iter::repeat_with(|| fastrand::alphanumeric() as u8).take(KEY_LENGTH - 1);
                stream.write_all(&welcome(&Vec::from_iter([number].into_iter().chain(rest))))?;
                echo(stream)
            })
        });
        Self { upstreams, others }
    }

    /// A session lasts through others' bad openings and its own cancel request, and nothing else is passed on.
    pub(crate) fn visit(&self, client: &Client, address: SocketAddr, round: usize) -> io::Result<()> {
        let secure = |requests| client.start(asking(address, requests)?)?.finish_handshake();
        let mut session = match round % 3 {
            0 => secure(&[(SSL_REQUEST, b'S')])?,
            1 => client.connect(address)?,
            _ => secure(&[(GSS_REQUEST, b'N'), (SSL_REQUEST, b'S')])?,
        };
        let key = start_session(&mut session)?;
        open_badly(client, address)?;
        let request = cancel(&key);
        if round.is_multiple_of(2) {
            assert_closes(asking(address, &[])?, &request)?;
        } else {
            let mut canceller = secure(&[(SSL_REQUEST, b'S')])?;
            canceller.send(&request).and_then(|()| canceller.read_all())?;
        }
        assert_eq!(std::mem::take(&mut *self.others.lock().unwrap()), [(key[0], request)]);
        session.echo(&TEXT[some_part(40_000)])?;
        if fastrand::bool() { reset(session.tls.sock) } else { session.close_write() }
    }
}

/// Returns its key.
fn start_session(connection: &mut Connection) -> io::Result<Vec<u8>> {
    connection.send(STARTUP)?;
    let line = connection.read_line()?;
    Ok(line.as_bytes()[line.len() - KEY_LENGTH..].to_vec())
}

/// Sends plaintext behind the request and after its answer; leaves within the request, after it, and after the hello.
fn open_badly(client: &Client, address: SocketAddr) -> io::Result<()> {
    let granted = || asking(address, &[(SSL_REQUEST, b'S')]);
    assert_closes(asking(address, &[])?, &[SSL_REQUEST, STARTUP].concat())?;
    assert_closes(granted()?, STARTUP)?;
    asking(address, &[])?.write_all(&SSL_REQUEST[..fastrand::usize(..SSL_REQUEST.len())])?;
    reset(granted()?)?;
    granted()?.write_all(&client.hello())
}

fn asking(address: SocketAddr, requests: &[(&[u8], u8)]) -> io::Result<TcpStream> {
    let mut socket = connect_from([127, 0, 0, 1], address);
    for (request, expected) in requests {
        let mut answer = [0];
        socket.write_all(request)?;
        socket.read_exact(&mut answer)?;
        assert_eq!(answer, [*expected]);
    }
    Ok(socket)
}

#[track_caller]
fn assert_closes(mut socket: TcpStream, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(bytes)?;
    match socket.read(&mut [0]) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
        read => assert_eq!(read?, 0, "{bytes:?} got an answer"),
    }
    Ok(())
}
