//! No secret reaches a file that is meant to be shared, and the commands in those files still run.

use super::budget;
use super::isolation::shell;
use crate::support::Scratch;

const SCRIPT: &str = "
import argparse, json, os
parser = argparse.ArgumentParser()
for name in ('--hub_token', '--db', '--config'): parser.add_argument(name)
options = parser.parse_args()
config = json.load(open(options.config))
secrets = options.hub_token, options.db, config['api_key']
print(secrets, os.environ.get('WANDB_API_KEY'))
assert secrets == ('hf_MADEUP1', 'postgresql://me:MADEUP2$x@db/runs', 'MADEUP3'), secrets
print(f'autotune: peak_bytes={config[\"batch_size\"] << 20}')";
const COMMAND: &str = "WANDB_API_KEY=MADEUP4 python train.py --hub_token hf_MADEUP1 \
                       --db 'postgresql://me:MADEUP2$x@db/runs' --config private.json";
const VARIABLES: &str = "export HUB_TOKEN=hf_MADEUP1 DB_PASSWORD='MADEUP2$x' WANDB_API_KEY=MADEUP4";

#[test]
fn shared_files_take_their_secrets_from_the_environment() {
    let scratch = Scratch::new();
    let config = r#"{"batch_size": 8, "api_key": "MADEUP3"}"#;
    scratch.write("train.py", SCRIPT);
    scratch.write("private.json", config);
    let line = format!(
        "chmod 600 private.json; mkdir shared
         $AUTOTUNE {} --save saved.toml --json -- {COMMAND} > shared/answer.json
         $AUTOTUNE init -- {COMMAND} > shared/draft.toml
         $AUTOTUNE report results
         for format in args upstream markdown json toml yaml csv; do
             $AUTOTUNE export results/saved --format $format > shared/export.$format
         done",
        budget(100)
    );
    let run = shell(&scratch, &line).exits(0);
    run.says("HUB_TOKEN, DB_PASSWORD, WANDB_API_KEY");
    let found = shell(&scratch, "grep -r MADEUP results shared saved.toml");
    assert_eq!(found.stdout, "");

    let check = "$AUTOTUNE check results/saved/100MiB.toml --verdict-only";
    shell(&scratch, check).exits(2).says("HUB_TOKEN");
    shell(&scratch, "sh shared/export.args").says("HUB_TOKEN");
    shell(&scratch, &format!("{VARIABLES}; {check}")).exits(0);
    let exported = shell(&scratch, &format!("{VARIABLES}; sh shared/export.args"));
    exported
        .prints("MADEUP4")
        .prints(&format!("={}", 100 << 20));
    let mode = shell(&scratch, "stat -c %a private.autotune-100MiB.json");
    assert_eq!(mode.stdout, "600\n");
}

#[test]
fn a_knob_that_holds_a_secret_is_stored_without_it() {
    let scratch = Scratch::new();
    let space = "command = ['sh', 'run.sh', '{hub_token}', '{config}']\ntemplates.config = 'c.yaml'
                 gpu_mem = '8G'\nspace = { b = [1, 2], hub_token = 'MADEUP1' }";
    let run = "[ $1 = MADEUP1 ] && grep -q MADEUP1 $2 && echo autotune: peak_bytes=1";
    scratch.write("space.toml", space).write("run.sh", run);
    scratch.write("c.yaml", "b: {b}\ntoken: {hub_token}");
    scratch.run("space.toml").exits(0);
    assert_eq!(shell(&scratch, "grep -r MADEUP results").stdout, "");
    shell(
        &scratch,
        "HUB_TOKEN=MADEUP1 $AUTOTUNE check results/space/8G.toml",
    )
    .exits(0);
}

#[test]
fn a_secret_that_a_failing_script_prints_stays_out_of_the_sweeps_history() {
    let scratch = Scratch::new();
    let space = "command = ['python', '-c', 'import os, sys; sys.exit(sys.argv[2] + os.environ[\"HF_TOKEN\"])', \
                 '--password', 'MADEUP1']\ngpu_mem = '8G'\nspace.b = 1";
    scratch.write("space.toml", space);
    let run = shell(&scratch, "HF_TOKEN=MADEUP2 $AUTOTUNE sweep space.toml").exits(1);
    assert!(!run.stderr.contains("MADEUP") && !run.stdout.contains("MADEUP"));
    assert_eq!(shell(&scratch, "grep -r MADEUP results").stdout, "");
    shell(&scratch, "grep -rF '[secret][secret]' results").exits(0);
}
