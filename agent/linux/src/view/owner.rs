//! Lends one thread a user's file rights, for paths that the user chose.

use std::{io, marker::PhantomData};

use nix::unistd::{Gid, Uid, getegid, geteuid, getgroups, setfsgid, setfsuid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

/// Gives the thread its own rights back when dropped.
pub struct Assumed {
    own_groups: Option<Vec<u32>>,
    this_thread_only: PhantomData<*const ()>,
}

impl Owner {
    pub fn assume(&self) -> io::Result<Assumed> {
        let mut assumed = Assumed {
            own_groups: None,
            this_thread_only: PhantomData,
        };
        if !geteuid().is_root() {
            return Ok(assumed);
        }
        let refused = || {
            io::Error::other(format!(
                "cannot act as uid {}: it takes CAP_SETUID and CAP_SETGID",
                self.uid
            ))
        };
        let own_groups = getgroups()?.into_iter().map(Gid::as_raw).collect();
        set_thread_groups(&self.groups).map_err(|_| refused())?;
        assumed.own_groups = Some(own_groups);
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        setfsgid(gid);
        setfsuid(uid);
        // These calls report no error: a second one returns what the first achieved.
        if setfsgid(gid) != gid || setfsuid(uid) != uid {
            return Err(refused());
        }
        Ok(assumed)
    }
}

impl Drop for Assumed {
    fn drop(&mut self) {
        if let Some(groups) = &self.own_groups {
            setfsuid(geteuid());
            setfsgid(getegid());
            let _ = set_thread_groups(groups);
        }
    }
}

/// libc's `setgroups` would change every thread.
fn set_thread_groups(groups: &[u32]) -> io::Result<()> {
    let groups: Vec<_> = groups
        .iter()
        .map(|&gid| rustix::thread::Gid::from_raw(gid))
        .collect();
    Ok(rustix::thread::set_thread_groups(&groups)?)
}
