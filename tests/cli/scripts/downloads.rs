//! A finished download that its library stores by hash or URL is kept, and fetched only once.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use super::isolation::shell;
use super::{budget, space};

/// Answers as the Hub does, with each file's name as its contents, but cuts `torn` short. Gives its
/// address, and the name of each file that it is asked to send.
fn hub() -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let (sender, fetched) = mpsc::channel();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let request = head[0].trim_end_matches(" HTTP/1.1");
            let name = request.rsplit('/').next().unwrap();
            let (commit, length) = ("a".repeat(40), name.len() + usize::from(name == "torn"));
            let mut reply = format!(
                "HTTP/1.1 200 OK\r\nX-Repo-Commit: {commit}\r\nETag: {name:0>64}\r\n\
                 Content-Length: {length}\r\nConnection: close\r\n\r\n"
            );
            if request.starts_with("GET") && !request.contains("/api/") {
                reply += name;
                sender.send(name.into()).unwrap();
            }
            let _ = stream.write_all(reply.as_bytes());
        }
    });
    (address, fetched)
}

#[test]
fn a_search_fetches_each_file_once_and_keeps_it_as_it_came() {
    let source = "
import contextlib, os, sys, torch, transformers
from huggingface_hub import hf_hub_download
for name, folder in (('linked', None), ('given', 'models')):
    path = hf_hub_download('lab/model', name, cache_dir=folder)
    assert os.popen(f'cat {path}').read() == name and os.path.isdir(os.path.dirname(path))
with contextlib.suppress(Exception):
    torch.hub.load_state_dict_from_url(os.environ['HF_ENDPOINT'] + '/weights')
torch.empty(int(sys.argv[1]) * 5 << 20, device='cuda').cpu()
open(path, 'w').write('spoilt')";
    for isolation in ["namespace", "landlock"] {
        let (address, fetched) = hub();
        let scratch = space("python train.py {b}", "space.b = { min = 1, max = 12 }");
        scratch.write("train.py", source);
        let variables = format!(
            "export HF_HOME=$PWD/hf TORCH_HOME=$PWD/torch-home HF_ENDPOINT={address} \
             no_proxy=127.0.0.1 AUTOTUNE_ISOLATION={isolation}"
        );
        let search = format!("$AUTOTUNE space.toml --rehearse off {}", budget(110));
        let line =
            format!("{variables}; mkdir hf big; ln -s ../big hf/hub; {search}; {search} --fresh");
        let run = shell(&scratch, &line).exits(0);
        for complaint in ["changed during", "imports the script's libraries anew"] {
            assert!(!run.stderr.contains(complaint), "{run:?}");
        }
        assert_eq!(
            Vec::from_iter(fetched.try_iter()),
            ["linked", "given", "weights"]
        );

        let offline = "from huggingface_hub import hf_hub_download as get
print(open(get('lab/model', 'linked')).read(), open(get('lab/model', 'given', cache_dir='models')).read())";
        scratch.write("offline.py", offline);
        let line = format!("{variables}; HF_HUB_OFFLINE=1 python offline.py");
        shell(&scratch, &line).prints("linked given");
        assert_eq!(
            scratch.read("torch-home/hub/checkpoints/weights"),
            "weights"
        );
        let others = "find big models hf torch-home ! -type d | wc -l";
        // A blob, its link and a reference for each of two files, the checkpoint, and our own link.
        assert_eq!(shell(&scratch, others).stdout, "8\n");
    }
}

#[test]
fn a_download_that_was_cut_short_is_not_kept() {
    let source = "
import os, torch
try: torch.hub.load_state_dict_from_url(os.environ['HUB'] + '/torn')
except Exception as error: print(error, 'autotune: peak_bytes=1')";
    let (address, fetched) = hub();
    let scratch = space("python train.py", "space.b = 1");
    scratch.write("train.py", source);
    let variables = format!("TORCH_HOME=$PWD/torch-home HUB={address} no_proxy=127.0.0.1");
    let line = format!(
        "{variables} $AUTOTUNE check space.toml --verdict-only {}",
        budget(100)
    );
    shell(&scratch, &line).exits(0);
    assert_eq!(fetched.try_recv().unwrap(), "torn");
    assert!(!scratch.path("torch-home").exists());
}
