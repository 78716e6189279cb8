//! Builds the copy-on-write view of every file system, and moves this process into it.
//!
//! It starts from a read-only copy of all mounts and lays overlays on that, so wherever an overlay
//! cannot be had, a write fails and does not land.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File, FileTimes, Permissions};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, chroot, symlink};
use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind_recursive, mount_change, mount_move,
    mount_remount,
};

use super::changes::{LOWER, Layout, UPPER, WORK, copy_all};
use super::mounts::{self, Mount};
use super::namespace::Privilege;
use super::places::{SHARED_MEMORY, is_the_kernels, is_writable, under};
use super::{Plan, rules};
use crate::script::scratch;

/// In a folder with mounts in it, each entry needs a mount. Past this many, only named ones do.
const MOST_ENTRIES: usize = 256;
/// A larger file in such a folder is read-only.
const LARGEST_COPY: u64 = 1 << 20;

struct View<'a> {
    plan: &'a Plan,
    privilege: Privilege,
    mounts: BTreeMap<PathBuf, Mount>,
    read_only: PathBuf,
    root: PathBuf,
    /// The folders in which writes are caught.
    covered: Vec<PathBuf>,
    layer_count: usize,
}

/// Gives the new root, the folder of writes, and the namespace.
pub fn build(plan: &Plan, privilege: Privilege) -> io::Result<[OwnedFd; 3]> {
    let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    mount_change("/", downstream)?;
    let mut view = View {
        plan,
        privilege,
        mounts: mounts::all()?,
        read_only: plan.writes.join("read-only"),
        root: plan.writes.join("root"),
        covered: Vec::new(),
        layer_count: 0,
    };
    view.start_read_only()?;
    view.cover(Path::new("/"))?;
    view.cover_shared_memory()?;
    plan.layout.iter().try_for_each(|it| view.lay_out(it))?;
    view.make_exceptions()?;
    let handles = [&view.root, &plan.writes, Path::new("/proc/self/ns/mnt")].map(File::open);
    let [root, writes, namespace] = handles;
    env::set_current_dir(&view.root)?;
    // The kernel lets a process into no further user namespace while its root is not the topmost.
    mount_move(".", "/")?;
    chroot(".")?;
    env::set_current_dir(&plan.places.directory)?;
    view.guard_later_mounts()?;
    Ok([root?.into(), writes?.into(), namespace?.into()])
}

impl View<'_> {
    fn start_read_only(&self) -> io::Result<()> {
        fs::create_dir(&self.read_only)?;
        fs::create_dir(&self.root)?;
        mount_bind_recursive("/", &self.read_only)?;
        for (path, found) in &self.mounts {
            let flags = found.flags | MountFlags::BIND | MountFlags::RDONLY;
            if !is_the_kernels(path) && !found.is_automatic && found.is_writable() {
                match mount_remount(under(&self.read_only, path), flags, "") {
                    // The script could not reach it either.
                    Ok(()) | Err(Errno::ACCESS | Errno::NOENT | Errno::STALE) => {}
                    // Another mount hides it.
                    Err(Errno::INVAL) if path != Path::new("/") => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        self.show(Path::new("/"))
    }

    /// Puts the read-only `path` in the view.
    fn show(&self, path: &Path) -> io::Result<()> {
        let (from, to) = (under(&self.read_only, path), under(&self.root, path));
        Ok(mount_bind_recursive(from, to)?)
    }

    /// Where to change `path` in the view. Until the root has moved, a link would lead out of it.
    fn shown(&self, path: &Path) -> io::Result<PathBuf> {
        let shown = under(&self.root, path);
        match shown.ancestors().skip(1).find(|it| it.is_symlink()) {
            Some(_) => Err(io::Error::other(format!(
                "a link leads to {}",
                path.display()
            ))),
            None => Ok(shown),
        }
    }

    fn mount_of(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|at| self.mounts.get(at))
    }

    /// The outermost mounts inside `folder`.
    fn mounts_in(&self, folder: &Path) -> Vec<PathBuf> {
        let mut found: Vec<PathBuf> = Vec::new();
        for path in self.mounts.keys().filter(|path| path.starts_with(folder)) {
            if path != folder && !found.last().is_some_and(|last| path.starts_with(last)) {
                found.push(path.clone());
            }
        }
        found
    }

    /// Makes `folder`, which the view shows read-only, take writes.
    fn cover(&mut self, folder: &Path) -> io::Result<()> {
        let inner = self.mounts_in(folder);
        if is_the_kernels(folder) || folder.starts_with(SHARED_MEMORY) {
            return Ok(());
        }
        if !self.mount_of(folder).is_none_or(Mount::is_writable) {
            return inner.iter().try_for_each(|path| self.cover(path));
        }
        if !folder.is_dir() {
            return Ok(());
        }
        if inner.is_empty() || self.privilege == Privilege::Mounts {
            let layer = self.new_layer(folder)?;
            if self.overlay(&layer, folder, folder).is_ok() {
                return inner.iter().try_for_each(|path| self.show_covered(path));
            }
            scratch::remove(&layer);
            if inner.is_empty() {
                return Ok(());
            }
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let entries = entries.map(|entry| entry.path()).take(MOST_ENTRIES + 1);
        let mut entries = Vec::from_iter(entries);
        if entries.is_empty() || entries.len() > MOST_ENTRIES {
            let named = self.plan.places.named.iter();
            let named = named.filter(|path| path.parent() == Some(folder));
            entries = named.cloned().collect();
            let unnamed = |path: &PathBuf| !entries.iter().any(|entry| path.starts_with(entry));
            entries.extend(Vec::from_iter(inner.into_iter().filter(unnamed)));
        } else if is_writable(folder) {
            return self.rebuild(folder, &entries);
        }
        entries.retain(|path| !path.is_symlink());
        entries.iter().try_for_each(|path| self.cover(path))
    }

    fn show_covered(&mut self, path: &Path) -> io::Result<()> {
        match self.show(path) {
            Ok(()) => self.cover(path),
            Err(_) if fs::symlink_metadata(path).is_err() => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Makes an empty folder for the writes that `folder` is to take.
    fn new_layer(&mut self, folder: &Path) -> io::Result<PathBuf> {
        self.layer_count += 1;
        let layer = self.plan.writes.join(self.layer_count.to_string());
        fs::create_dir(&layer)?;
        if folder == Path::new(SHARED_MEMORY) {
            // CUDA can pin only pages that are in RAM, and too small a size must fail as ever.
            let found = rustix::fs::statvfs(folder)?;
            let size = CString::new(format!("size={}", found.f_blocks * found.f_frsize))?;
            mount("tmpfs", &layer, "tmpfs", MountFlags::NODEV, size.as_c_str())?;
        }
        symlink(folder, layer.join(LOWER))?;
        Ok(layer)
    }

    /// Shows `lower` at `folder`, with its writes in `layer`.
    fn overlay(&mut self, layer: &Path, lower: &Path, folder: &Path) -> io::Result<()> {
        make_like(lower, &layer.join(UPPER))?;
        // The kernel cannot copy up another user's folder, such as `/home`, on the way to one's own.
        if self.privilege == Privilege::Borrowed && lower == folder {
            for named in &self.plan.places.named {
                match named.strip_prefix(folder) {
                    Ok(rest) if named != folder => make_like(named, &layer.join(UPPER).join(rest))?,
                    _ => {}
                }
            }
        }
        fs::create_dir(layer.join(WORK))?;
        // A descriptor and relative paths spare us the options' rules for commas and colons.
        let lower = rustix::fs::open(lower, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        env::set_current_dir(layer)?;
        let folders = format!(
            "lowerdir=/proc/self/fd/{},upperdir={UPPER},workdir={WORK}",
            lower.as_raw_fd()
        );
        // Without `volatile`, the end of each trial would flush the whole disk.
        let choices: &[&str] = match self.privilege {
            Privilege::Mounts => &["redirect_dir=on,metacopy=off,volatile", "index=off"],
            Privilege::Borrowed => &["userxattr,volatile"],
        };
        let flags = self.mount_of(folder).map(|found| found.flags);
        let (target, flags) = (
            under(&self.root, folder),
            flags.unwrap_or(MountFlags::empty()),
        );
        let mut outcome = Ok(());
        for choice in choices {
            let options = CString::new(format!("{folders},{choice}"))?;
            outcome = mount("overlay", &target, "overlay", flags, options.as_c_str());
            if outcome.is_ok() {
                self.covered.push(folder.into());
                break;
            }
        }
        Ok(outcome?)
    }

    /// Stands a new folder with the same entries in the place of one that no overlay can cover.
    fn rebuild(&mut self, folder: &Path, entries: &[PathBuf]) -> io::Result<()> {
        let upper = self.new_layer(folder)?.join(UPPER);
        make_like(folder, &upper)?;
        mount_bind_recursive(&upper, under(&self.root, folder))?;
        self.covered.push(folder.into());
        for path in entries {
            let (Ok(found), Some(name)) = (fs::symlink_metadata(path), path.file_name()) else {
                continue;
            };
            let copy = upper.join(name);
            if found.is_symlink() {
                symlink(fs::read_link(path)?, copy)?;
            } else if found.is_dir() {
                fs::create_dir(copy)?;
                self.show_covered(path)?;
            } else if found.is_file()
                && found.len() <= LARGEST_COPY
                && fs::copy(path, &copy).is_ok()
            {
                fs::set_times(copy, FileTimes::new().set_modified(found.modified()?))?;
            } else {
                File::create(copy)?;
                self.show_covered(path)?;
            }
        }
        Ok(())
    }

    fn cover_shared_memory(&mut self) -> io::Result<()> {
        let folder = Path::new(SHARED_MEMORY);
        if !folder.is_dir() {
            return Ok(());
        }
        let layer = self.new_layer(folder)?;
        if self.overlay(&layer, folder, folder).is_err() {
            // It is then empty, but still the trial's own.
            mount_bind_recursive(layer.join(UPPER), under(&self.root, folder))?;
        }
        Ok(())
    }

    /// A new folder is mounted, so its size costs nothing. An overlay cannot take the prepared
    /// files as a second lower layer, since they lie inside its first.
    fn lay_out(&mut self, layout: &Layout) -> io::Result<()> {
        for path in &layout.removed {
            scratch::remove(&self.shown(path)?);
        }
        for path in &layout.roots {
            let (stored, shown) = (under(&layout.files, path), self.shown(path)?);
            scratch::remove(&shown);
            if fs::symlink_metadata(&stored)?.is_dir() && !path.starts_with(SHARED_MEMORY) {
                fs::create_dir_all(&shown)?;
                let layer = self.new_layer(path)?;
                if self.overlay(&layer, &stored, path).is_ok() {
                    continue;
                }
            }
            copy_all(&stored, &shown)?;
        }
        Ok(())
    }

    fn make_exceptions(&mut self) -> io::Result<()> {
        let (plan, directory) = (self.plan, &self.plan.places.directory);
        // A socket does not answer through an overlay.
        for path in plan.open_sockets() {
            let _ = self.show(&path);
        }
        for path in &plan.places.real {
            mount_bind_recursive(path, under(&self.root, path))?;
        }
        for (path, rendered) in &plan.configs {
            let shown = self.shown(path)?;
            // A file that this user may not change can still be mounted on.
            if plan.is_writable(path)
                || shown.is_symlink()
                || fs::write(&shown, fs::read(rendered)?).is_err()
            {
                mount_bind_recursive(rendered, shown)?;
            }
        }
        if plan.has_own_processes {
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            mount("proc", self.root.join("proc"), "proc", flags, None)?;
        }
        for program in &plan.replaced {
            mount_bind_recursive(&plan.stand_in, under(&self.root, program))?;
        }
        // A view in which the command's own folder takes no writes is of no use.
        if is_writable(directory) && !is_writable(&under(&self.root, directory)) {
            return Err(io::Error::other(
                "no overlay can cover the command's folder",
            ));
        }
        Ok(())
    }

    /// What an automounter brings in later has no overlay, so Landlock makes it read-only.
    fn guard_later_mounts(mut self) -> io::Result<()> {
        self.mounts
            .retain(|path, found| found.is_automatic && !is_the_kernels(path));
        if self.mounts.is_empty() || !rules::are_supported() {
            return Ok(());
        }
        let mut allowed = self.plan.open_to_landlock();
        allowed.extend(self.covered.iter().cloned());
        for folder in self.mounts.keys().flat_map(|path| path.ancestors().skip(1)) {
            if self
                .covered
                .iter()
                .any(|covered| folder.starts_with(covered))
            {
                let entries = fs::read_dir(folder)?.flatten().map(|entry| entry.path());
                allowed.extend(entries.filter(|path| !path.is_symlink()));
            }
        }
        let is_own_overlay = |path: &PathBuf| self.covered.contains(path);
        allowed.retain(|path| {
            !self.mounts.keys().any(|automatic| {
                automatic.starts_with(path) && !(automatic == path && is_own_overlay(path))
            })
        });
        rules::allow_only(&allowed)
    }
}

/// Makes a folder that allows this user what `real` does.
fn make_like(real: &Path, copy: &Path) -> io::Result<()> {
    let found = fs::metadata(real)?;
    fs::create_dir(copy)?;
    let mode = match chown(copy, Some(found.uid()), Some(found.gid())) {
        Ok(()) => found.mode(),
        Err(_) if is_writable(real) => found.mode() | 0o700,
        Err(_) => found.mode() & !0o222,
    };
    fs::set_permissions(copy, Permissions::from_mode(mode))
}
