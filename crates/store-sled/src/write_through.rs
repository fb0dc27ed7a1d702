//! Makes each of sled's writes reach the disk before the next, or finds that the file system can't.
//!
//! sled takes what it has written for durable, and reuses the space of the old copies. On Linux, in a long write, that
//! happens before our sync, when a power cut could take both copies of an earlier commit. sled opens its file itself,
//! so `O_SYNC` is out of reach, and only the file system can help.

use std::fs::{self, File};
use std::io;
use std::path::Path;

#[cfg(target_os = "linux")]
pub(crate) use linux::ensure;

/// Elsewhere sled syncs each write itself.
#[cfg(not(target_os = "linux"))]
pub(crate) fn ensure(_: &File, _: &Path) -> bool {
    true
}

/// Whether [`ensure`] works for a file in `folder`, which is made if need be.
pub(crate) fn is_possible_in(folder: &Path) -> io::Result<bool> {
    fs::create_dir_all(folder)?;
    // Not the folder itself, since all its new files would inherit the flag.
    let probe = folder.join("probe");
    let is_possible = ensure(&File::create(&probe)?, folder);
    fs::remove_file(probe)?;
    Ok(is_possible)
}

#[cfg(target_os = "linux")]
mod linux {
    use rustix::fs::{
        IFlags, StatFs, StatVfsMountFlags, fstatfs, fstatvfs, ioctl_getflags, ioctl_setflags, major, minor, stat,
        statfs,
    };

    use super::{File, Path, fs};

    /// From `linux/magic.h`.
    const TMPFS: u32 = 0x0102_1994;
    const RAMFS: u32 = 0x8584_58f6;

    /// Makes a file or directory in `folder` synchronous if it can. Returns whether a power cut spares old writes.
    pub(crate) fn ensure(file: &File, folder: &Path) -> bool {
        set_sync_flag(file)
            || fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::SYNCHRONOUS))
            // Nothing in memory outlasts a power cut, so there is no promise to break.
            || fstatfs(file).is_ok_and(|system| is_in_memory(&system) || is_overlay_on_memory(&system, folder))
    }

    /// `chattr +S`, which a directory's new files inherit. ext4, XFS and Btrfs have it, and an overlay passes it on.
    fn set_sync_flag(file: &File) -> bool {
        let Ok(flags) = ioctl_getflags(file) else { return false };
        if flags.contains(IFlags::SYNC) {
            return true;
        }
        // A file system may take a flag and drop it, so read it back.
        let after = ioctl_setflags(file, flags | IFlags::SYNC).and_then(|()| ioctl_getflags(file));
        after.is_ok_and(|flags| flags.contains(IFlags::SYNC))
    }

    fn is_in_memory(system: &StatFs) -> bool {
        [TMPFS, RAMFS].contains(&(system.f_type as u32))
    }

    /// An overlay reports the size of its upper layer, but not the type. The mount table says where that layer is.
    fn is_overlay_on_memory(system: &StatFs, folder: &Path) -> bool {
        let Ok(status) = stat(folder) else { return false };
        let device = format!("{}:{}", major(status.st_dev), minor(status.st_dev));
        let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
        let upper = upper_layer(&mounts, &device).and_then(|path| statfs(path).ok());
        // In a container the path may lead somewhere else, so compare the sizes.
        upper.is_some_and(|upper| is_in_memory(&upper) && upper.f_blocks == system.f_blocks)
    }

    /// In `mountinfo`, a line's third field is the device and its last is the file system's options.
    fn upper_layer<'a>(mounts: &'a str, device: &str) -> Option<&'a str> {
        let mount = mounts.lines().find(|line| line.split(' ').nth(2) == Some(device))?;
        mount.rsplit(' ').next()?.split(',').find_map(|option| option.strip_prefix("upperdir="))
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn memory_needs_no_flag_and_any_other_file_system_does() {
            let memory = tempfile::tempdir_in("/dev/shm").unwrap();
            crate::SledKv::create(memory.path()).unwrap();
            assert!(!ensure(&File::open("/proc/self/mountinfo").unwrap(), Path::new("/proc/self")));
        }

        #[test]
        fn the_upper_layer_is_that_of_the_devices_own_mount() {
            let mounts = "25 1 254:0 / / rw,relatime shared:1 - ext4 /dev/vda rw\n\
                          40 25 0:41 / /a rw - overlay overlay rw,lowerdir=/l,upperdir=/run/a,workdir=/run/w\n\
                          41 25 0:4 / /b rw - overlay overlay rw,lowerdir=/l,upperdir=/srv/b,workdir=/srv/w\n";
            assert_eq!(upper_layer(mounts, "0:4"), Some("/srv/b"));
            assert_eq!(upper_layer(mounts, "254:0"), None);
        }
    }
}
