//! Runs the binary in a scratch folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_autotune");
pub const MIB: u64 = 1 << 20;

/// The absolute path of a file in the repository.
pub fn repository(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// An empty working folder, removed on drop.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        match fs::read_to_string(self.path(name)) {
            Ok(text) => text,
            Err(error) => panic!("cannot read {name}: {error}"),
        }
    }

    /// `autotune` with arguments split as a shell would. It sees no real card, so that a test
    /// gives the same result on a machine that has one.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(shlex::split(arguments).expect("balanced quotes"))
            .current_dir(self.root())
            .env("CUDA_VISIBLE_DEVICES", "")
            .env("NO_COLOR", "1")
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(arguments))
    }
}

/// Whatever script a test runs, replay must give its reserved peak to the byte, or say why it cannot.
impl Drop for Scratch {
    fn drop(&mut self) {
        let files = walkdir::WalkDir::new(self.path("results")).max_depth(2);
        for file in files
            .into_iter()
            .flatten()
            .filter(|_| !std::thread::panicking())
        {
            // A test may have put a pipe or a device there.
            let is_journal =
                file.file_type().is_file() && file.path().extension() == Some("jsonl".as_ref());
            let text = is_journal
                .then(|| fs::read_to_string(file.path()).ok())
                .flatten();
            let is_mismatch = |line: &&str| line.contains(r#""no_replay":"mismatch""#);
            assert_eq!(text.unwrap_or_default().lines().find(is_mismatch), None);
        }
    }
}

/// A finished command. Each assertion shows both streams when it fails.
#[derive(Debug)]
pub struct Run {
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy_owned(output.stdout),
            stderr: String::from_utf8_lossy_owned(output.stderr),
        }
    }
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        self.require(self.code == Some(code), &format!("exit code {code}"));
        self
    }

    /// Standard output holds `text`.
    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        self.require(self.stdout.contains(text), &format!("{text:?} on stdout"));
        self
    }

    /// Standard error holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        self.require(self.stderr.contains(text), &format!("{text:?} on stderr"));
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let parsed = serde_json::from_str(&self.stdout);
        self.require(parsed.is_ok(), "JSON on stdout");
        parsed.unwrap()
    }

    #[track_caller]
    fn require(&self, holds: bool, expected: &str) {
        let (code, stdout, stderr) = (self.code, &self.stdout, &self.stderr);
        assert!(
            holds,
            "expected {expected}\n-- exit code: {code:?}\n-- stdout:\n{stdout}\n-- stderr:\n{stderr}"
        );
    }
}
