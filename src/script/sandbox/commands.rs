//! Stand-ins for the programs with which a script uploads, sends, submits or powers off.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::allowed::Allowed;
use crate::script::embedded::{self, Inherited};

pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
const SYSTEM_PATH: [&str; 3] = ["/usr/local/sbin", "/usr/sbin", "/sbin"];
const SCRIPT: embedded::File = ("stand-in", include_bytes!("stand-in.sh"));

/// These never run.
const REFUSED: &str = "shutdown poweroff halt reboot telinit systemctl loginctl sudo doas pkill \
                       killall sbatch salloc scancel qsub qdel bsub bkill condor_submit condor_rm \
                       at crontab mail mailx sendmail mutt msmtp ssmtp notify-send wall ntfy \
                       apprise telegram-send ssh sftp runpodctl vastai wandb";
/// The script decides by their arguments.
const JUDGED: &str = "curl wget git scp rsync rclone aws gsutil gcloud az azcopy s3cmd s5cmd hf \
                      huggingface-cli kaggle dvc kubectl scontrol gh";

pub struct StandIns {
    /// To go first on `PATH`.
    pub folder: PathBuf,
    pub script: PathBuf,
    refused: Vec<PathBuf>,
}

/// Only what is installed gets a stand-in, because scripts look for `sbatch` to learn where they are.
pub fn install(
    scratch: &Path,
    directory: &Path,
    allowed: &Allowed,
    inherited: Inherited,
) -> io::Result<StandIns> {
    let unpacked = embedded::unpack(&[SCRIPT]).map_err(io::Error::other)?;
    let mut stand_ins = StandIns {
        folder: scratch.join("bin"),
        script: unpacked.join(SCRIPT.0),
        refused: Vec::new(),
    };
    fs::create_dir(&stand_ins.folder)?;
    let path = inherited("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    let folders = env::split_paths(&path).chain(SYSTEM_PATH.map(PathBuf::from));
    let folders = Vec::from_iter(folders.map(|folder| directory.join(folder)));
    for name in REFUSED.split(' ').chain(JUDGED.split(' ')) {
        let found = folders.iter().map(|folder| folder.join(name));
        let found = Vec::from_iter(found.filter(|path| path.is_file()));
        if !found.is_empty() {
            symlink(&stand_ins.script, stand_ins.folder.join(name))?;
        }
        // Downloads through `git`, `scp` and `rsync` need the real `ssh`.
        let stays_real = name == "ssh" || allowed.words().any(|word| word == name);
        if !stays_real && REFUSED.split(' ').any(|refused| refused == name) {
            // A link may lead to a program of many names, such as BusyBox.
            let files = found.iter().filter_map(|path| path.canonicalize().ok());
            (stand_ins.refused).extend(files.filter(|file| file.ends_with(name)));
        }
    }
    stand_ins.refused.sort();
    stand_ins.refused.dedup();
    Ok(stand_ins)
}

impl StandIns {
    /// The programs to replace. That which the space itself runs is not one.
    pub fn replaced(&self, program: &Path) -> impl Iterator<Item = PathBuf> {
        let program = program.canonicalize().ok();
        let others = self.refused.iter().cloned();
        others.filter(move |file| Some(file) != program.as_ref())
    }
}
