//! For each line `udp` or `tcp` on its input, binds every endpoint of the matrix in turn with the
//! privileges that it was started with, and prints a letter for each result.

use std::io::ErrorKind;

use node53_facts::Protocol;
use node53_tests::binds;

fn main() {
    println!("ready");
    for line in std::io::stdin().lines() {
        let protocol = if line.unwrap() == "tcp" {
            Protocol::Tcp
        } else {
            Protocol::Udp
        };
        let letter = |endpoint| match binds::bind(endpoint).map_err(|error| error.kind()) {
            Ok(_) => 's',
            Err(ErrorKind::PermissionDenied) => 'd',
            Err(ErrorKind::AddrInUse) => 'u',
            Err(other) => panic!("{endpoint:?}: {other}"),
        };
        println!(
            "{}",
            binds::endpoints(protocol, 0)
                .iter()
                .map(letter)
                .collect::<String>()
        );
    }
}
