//! Sets up a new network namespace, in which a trial's processes reach only each other.
//!
//! Its one device is the loopback. That is given the host's addresses, under the names of their
//! devices, so ranks can still meet at `$(hostname)` or on `NCCL_SOCKET_IFNAME=eth0`.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use if_addrs::Interface;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const LOOPBACK: u32 = 1;

/// `interfaces` are the host's.
pub fn set_up(interfaces: &[Interface]) -> io::Result<()> {
    let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
    let kernel = rustix::net::socket_with(family, SocketType::RAW, flags, None)?;
    // An `ifinfomsg`: any family, the device, its flags, and which of them change.
    let up = [0, LOOPBACK, libc::IFF_UP as u32, libc::IFF_UP as u32];
    request(
        &kernel,
        libc::RTM_SETLINK,
        up.map(u32::to_ne_bytes).concat(),
    )?;
    for interface in interfaces.iter().filter(|it| !it.is_loopback()) {
        let (family, address) = match interface.ip() {
            IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
            IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
        };
        // An `ifaddrmsg`: the family, the prefix's length, flags, the scope and the device.
        let mut body = vec![family as u8, (address.len() * 8) as u8, 0, 0];
        body.extend(LOOPBACK.to_ne_bytes());
        let label = format!("{}\0", interface.name).into_bytes();
        for (kind, value) in [(libc::IFA_LOCAL, address), (libc::IFA_LABEL, label)] {
            body.extend(
                [4 + value.len() as u16, kind]
                    .map(u16::to_ne_bytes)
                    .concat(),
            );
            body.extend(value);
            body.resize(body.len().next_multiple_of(4), 0);
        }
        // Two devices may share an address, and IPv6 may be off.
        let _ = request(&kernel, libc::RTM_NEWADDR, body);
    }
    Ok(())
}

fn request(kernel: &OwnedFd, kind: u16, body: Vec<u8>) -> io::Result<()> {
    const HEADER: usize = size_of::<libc::nlmsghdr>();
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | libc::NLM_F_CREATE) as u16;
    let mut message = Vec::from(((HEADER + body.len()) as u32).to_ne_bytes());
    message.extend([kind, flags].map(u16::to_ne_bytes).concat());
    message.resize(HEADER, 0);
    message.extend(body);
    rustix::net::send(kernel, &message, SendFlags::empty())?;
    let mut reply = [0; HEADER + 4];
    rustix::net::recv(kernel, &mut reply, RecvFlags::empty())?;
    match i32::from_ne_bytes(*reply.last_chunk().expect("it is longer")) {
        0 => Ok(()),
        error => Err(io::Error::from_raw_os_error(-error)),
    }
}
