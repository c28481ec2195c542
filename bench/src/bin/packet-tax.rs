//! What the capture's socket costs a packet: the sender's CPU time, in which the kernel forwards it,
//! with the socket on its way and in another network, turn by turn.
//!
//! Usage, in the node's network: packet-tax  SENDERS_NETNS RECEIVERS_NETNS RECEIVERS_ADDRESS:PORT

use std::{
    env,
    fs::File,
    net::{SocketAddr, UdpSocket},
    ops::ControlFlow,
    sync::mpsc,
    thread,
    time::Duration,
};

use nix::{
    sched::{CloneFlags, unshare},
    time::ClockId,
};
use node53_linux::{
    capture::queries::{self, Schedule, Setup},
    view::Netns,
};

const TURNS: usize = 201;
const PACKETS: u32 = 2_000;

fn bind_in(path: &str, address: SocketAddr) -> UdpSocket {
    let netns = Netns::new(path.to_owned(), File::open(path).unwrap());
    netns.enter(|| UdpSocket::bind(address).unwrap()).unwrap()
}

fn nanoseconds_each(sender: &UdpSocket) -> f64 {
    let spent = || Duration::from(ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap());
    let before = spent();
    (0..PACKETS).for_each(|_| _ = sender.send(&[0xff; 64]).unwrap());
    (spent() - before).as_nanos() as f64 / f64::from(PACKETS)
}

/// Opening a socket disturbs the sender wherever it is opened, so the control has one too.
fn beside_capture(sender: &UdpSocket, is_control: bool) -> f64 {
    let setup = Setup {
        ports: vec![53],
        ..Setup::default()
    };
    let schedule = Schedule {
        window: Duration::from_millis(60),
        windows: 1,
        keeps_names: false,
    };
    let (on_open, opened) = mpsc::channel();
    thread::scope(|scope| {
        let open = move || on_open.send(()).unwrap();
        scope.spawn(move || {
            if is_control {
                unshare(CloneFlags::CLONE_NEWNET).unwrap();
            }
            queries::watch(&Netns::own(), (setup, schedule), open, |_| {
                ControlFlow::Continue(())
            })
            .unwrap()
        });
        opened.recv().unwrap();
        nanoseconds_each(sender);
        nanoseconds_each(sender)
    })
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn main() {
    let arguments: Vec<String> = env::args().collect();
    let target: SocketAddr = arguments[3].parse().unwrap();
    let _receiver = bind_in(&arguments[2], target);
    let sender = bind_in(&arguments[1], "0.0.0.0:0".parse().unwrap());
    sender.connect(target).unwrap();
    let turn = |_| {
        (
            beside_capture(&sender, true),
            beside_capture(&sender, false),
        )
    };
    let turns: Vec<(f64, f64)> = (0..TURNS).map(turn).collect();
    let plain = median(turns.iter().map(|(plain, _)| *plain));
    let tax = median(turns.iter().map(|(plain, taxed)| taxed - plain));
    println!("{tax:.0} ns on top of {plain:.0} ns");
}
