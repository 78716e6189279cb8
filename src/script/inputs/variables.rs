//! Which variables say something about a run, and which only about where it was typed.

use std::collections::BTreeMap;
use std::env;
use std::sync::LazyLock;

use regex::Regex;

use crate::record::Input;

/// These belong to a terminal, a login or a scheduler's job, and differ in the next one.
static INCIDENTAL: LazyLock<Regex> = LazyLock::new(|| {
    let shell = "_|PATH|PWD|OLDPWD|SHLVL|HOSTNAME|TZ|LANG|LANGUAGE|LC_[A-Z]+|TMP|TEMP|TMPDIR";
    let terminal = "TERM|TERMINFO|TERM_(PROGRAM|PROGRAM_VERSION|SESSION_ID)|COLUMNS|LINES|\
                    COLORTERM|COLORFGBG|LS_COLORS|NO_COLOR|(FORCE_|CLI)COLOR|CLICOLOR_FORCE|\
                    DISPLAY|XAUTHORITY|WINDOWID|WINDOW|STY|TMUX|TMUX_PANE|GPG_TTY|KRB5CCNAME|\
                    (SSH|XDG|DBUS|VSCODE|GNOME_TERMINAL|KITTY|KONSOLE|WT|ITERM|JPY)_.*";
    let job = "CI|CUDA_VISIBLE_DEVICES|MASTER_PORT|MASTER_ADDR|(?i:(HTTPS?|ALL|NO)_PROXY)|\
               INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|\
               (SLURMD?|SRUN|PBS|LSB|GITHUB|RUNNER|CI)_.*";
    Regex::new(&format!("^({shell}|{terminal}|{job})$")).unwrap()
});
/// These say what the job is to do.
const OF_THE_WORK: [&str; 6] = [
    "SLURM_ARRAY_TASK_ID",
    "SLURM_NTASKS",
    "SLURM_NNODES",
    "PBS_ARRAY_INDEX",
    "PBS_ARRAYID",
    "LSB_JOBINDEX",
];

static EXPANSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{?([A-Za-z][[:word:]]*)").unwrap());

/// Those that a shell would take from `text`. It keeps its own copy of them, where nothing can watch.
pub(super) fn expanded_in(text: &str) -> impl Iterator<Item = Input> {
    let names = EXPANSION.captures_iter(text);
    names.map(|found| Input::Variable(found[1].into()))
}

pub(super) fn is_incidental(name: &str) -> bool {
    INCIDENTAL.is_match(name) && !OF_THE_WORK.contains(&name)
}

/// All the others, with their values.
pub(super) fn lasting() -> Vec<u8> {
    let all = env::vars_os().filter(|(name, _)| !is_incidental(&name.to_string_lossy()));
    format!("{:?}", BTreeMap::from_iter(all)).into_bytes()
}
