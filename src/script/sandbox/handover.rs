//! Passes descriptors from the enclosing process to its worker.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

const SPACE: usize = rustix::cmsg_space!(ScmRights(4));

pub fn send(socket: BorrowedFd, files: Vec<OwnedFd>) -> io::Result<()> {
    let files = Vec::from_iter(files.iter().map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    let data = [IoSlice::new(&[0])];
    sendmsg(socket, &data, &mut control, SendFlags::empty())?;
    Ok(())
}

/// Gives none if the sender failed first.
pub fn receive(socket: BorrowedFd) -> Vec<OwnedFd> {
    let (mut space, mut byte) = ([MaybeUninit::uninit(); SPACE], [0]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let (mut data, flags) = ([IoSliceMut::new(&mut byte)], RecvFlags::CMSG_CLOEXEC);
    let _ = rustix::io::retry_on_intr(|| recvmsg(socket, &mut data, &mut control, flags));
    match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(files)) => files.collect(),
        _ => Vec::new(),
    }
}
