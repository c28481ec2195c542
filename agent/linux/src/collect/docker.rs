//! A container's spec from Docker itself, since neither the dockershim nor cri-dockerd passes it
//! on.

use std::io::{Read, Write};

use node53_facts::{
    formats,
    formats::{docker, oci},
};

use crate::view::{ANSWER_DEADLINE, Root, View};

const SOCKET: &str = "/var/run/docker.sock";
const RESPONSE_LIMIT: u64 = 1 << 20;

/// Leaves `info` as it is where it has a spec, or where Docker does not know the container.
pub fn complete(view: &View, id: &str, mut info: oci::Info) -> oci::Info {
    let root = view.runtime_root();
    let Some(container) = info
        .runtime_spec
        .is_none()
        .then(|| inspect(root, id))
        .flatten()
    else {
        return info;
    };
    let layers = container.layers();
    if let Some(uid) = container
        .user()
        .parse()
        .ok()
        .or_else(|| uid_in_image(root, &layers, container.user()))
    {
        (info.runtime_spec, info.layers) = (Some(container.into_spec(uid)), Some(layers));
    }
    info
}

fn inspect(root: &Root, id: &str) -> Option<docker::Container> {
    let mut stream = root
        .connect(SOCKET)
        .ok()
        .filter(|_| id.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
    stream
        .set_nonblocking(false)
        .and_then(|()| stream.set_read_timeout(Some(ANSWER_DEADLINE)))
        .ok()?;
    stream
        .write_all(format!("GET /containers/{id}/json HTTP/1.0\r\n\r\n").as_bytes())
        .ok()?;
    let mut response = String::new();
    stream
        .take(RESPONSE_LIMIT)
        .read_to_string(&mut response)
        .ok()?;
    docker::parse(&response)
}

fn uid_in_image(root: &Root, layers: &[String], user: &str) -> Option<u32> {
    let passwd = layers
        .iter()
        .find_map(|layer| root.beneath(layer).ok()?.text("/etc/passwd").ok())?;
    formats::passwd_entries(&passwd)
        .find(|(name, _)| *name == user)
        .map(|(_, uid)| uid)
}
