//! What each codebase is given. The keys and flags here are those in its source.

use serde_json::{Value, json};

use super::{python, pyyaml, searched_workload};
use crate::support::Run;

fn upstream(workload: &str, knobs: &str) -> Run {
    searched_workload(workload, knobs)
        .run("export results/space --format upstream")
        .exits(0)
        .prints("(predicted)")
}

fn command(run: &Run) -> String {
    let lines: Vec<_> = run
        .stdout
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect();
    lines.join("\n")
}

/// JSON's equality tells 1.0 from 1, and 1e-6 from "1e-6", so this checks each type as well.
fn imagenet() -> Value {
    json!({
        "criterion": {"classes_per_batch": 70, "me_max": true, "sharpen": 0.25, "supervised_imgs_per_class": 3,
            "supervised_views": 1, "temperature": 0.1, "unsupervised_batch_size": 32},
        "data": {"color_jitter_strength": 1.0, "data_seed": null, "dataset": "imagenet",
            "image_folder": "imagenet_full_size/061417/", "label_smoothing": 0.1, "multicrop": 4, "normalize": true,
            "root_path": "datasets/", "subset_path": "imagenet_subsets", "unique_classes_per_rank": true,
            "unlabeled_frac": 0.9},
        "logging": {"folder": "./", "write_tag": "paws"},
        "meta": {"copy_data": true, "device": "cuda:0", "load_checkpoint": false, "model_name": "resnet50",
            "output_dim": 2048, "read_checkpoint": null, "use_fp16": true, "use_pred_head": true},
        "optimization": {"epochs": 100, "final_lr": 0.064, "lr": 6.4, "momentum": 0.9, "nesterov": false,
            "start_lr": 0.3, "warmup": 10, "weight_decay": 1e-6}
    })
}

const PAWS: &str = "batch_size = [16, 32]; shots = 3; multicrop = 4; fp16 = true";

#[test]
fn pyyaml_reads_every_key_of_suncet_with_its_type() {
    let run = upstream("paws", &format!("{PAWS}; classes_per_batch = 70; gpus = 2"))
        .prints("cuda:1")
        .prints("apex");
    assert_eq!(pyyaml(&run.stdout), imagenet());
}

#[test]
fn cifar_has_its_own_values() {
    let run = upstream(
        "paws",
        &format!("{PAWS}; classes_per_batch = 10; model = 'wide_resnet28w2'"),
    );
    let mut expected = imagenet();
    let changes = json!({
        "criterion": {"classes_per_batch": 10},
        "data": {"color_jitter_strength": 0.5, "data_seed": 152, "dataset": "cifar10", "image_folder": "cifar10-data/",
            "subset_path": "cifar10_subsets/", "unique_classes_per_rank": false, "unlabeled_frac": 0.92},
        "meta": {"model_name": "wide_resnet28w2", "output_dim": 128, "use_pred_head": false},
        "optimization": {"epochs": 600, "final_lr": 0.032, "lr": 3.2, "start_lr": 0.8}
    });
    for (section, keys) in changes.as_object().unwrap() {
        expected[section]
            .as_object_mut()
            .unwrap()
            .extend(keys.as_object().unwrap().clone());
    }
    assert_eq!(pyyaml(&run.stdout), expected);
}

#[test]
fn ranks_share_classes_once_there_are_too_few() {
    for (gpus, is_unique) in [(20, true), (21, false)] {
        let run = upstream(
            "paws",
            &format!("{PAWS}; classes_per_batch = 50; gpus = {gpus}"),
        );
        assert_eq!(
            pyyaml(&run.stdout)["data"]["unique_classes_per_rank"],
            is_unique
        );
    }
}

#[test]
fn several_sizes_are_several_documents() {
    let scratch = searched_workload("paws", "batch_size = [8, 128]; fp16 = true");
    scratch.run("--gpu-mem 11G space.toml").exits(0);
    let text = scratch
        .run("export results/space --format upstream")
        .exits(0)
        .stdout;
    let code = "import yaml; result = [each['criterion']['unsupervised_batch_size'] for each in yaml.safe_load_all(text)]";
    assert_eq!(python(code, &text), json!([8, 128]));
}

#[test]
fn metaoptnet_gets_its_flags_and_its_source_edits() {
    let as_shipped = upstream(
        "metaoptnet",
        "batch_size = 2; shots = 1; gpus = 4; head = 'R2D2'",
    );
    assert_eq!(
        command(&as_shipped),
        "python train.py --gpu 0,1,2,3 --network ResNet --head R2D2 --dataset miniImageNet --episodes-per-batch 2 \
         --train-way 5 --train-shot 1 --train-query 6 --test-way 5 --val-shot 5 --val-query 15"
    );
    assert!(!as_shipped.stderr.contains("source edit"));

    upstream(
        "metaoptnet",
        "batch_size = 1; gpus = 2; validation_grad = false; fp16 = true",
    )
    .prints("--gpu 0,1 ")
    .prints("needs a source edit")
    .says("device_ids=[0, 1]")
    .says("no switch for validation_grad = false")
    .says("no switch for fp16 = true");
    let unwrapped =
        upstream("metaoptnet", "batch_size = 1; gpus = 2; dataset = 'FC100'").prints("--gpu 0 ");
    assert!(!unwrapped.stderr.contains("device_ids"));
}

#[test]
fn darts_gets_its_flags_and_its_source_edits() {
    let as_shipped = upstream("darts", "batch_size = 4; layers = 3");
    assert_eq!(
        command(&as_shipped),
        "python train_search.py --batchsz 4 --init_ch 16 --layers 3 --gpu 0 --unrolled"
    );
    assert!(!as_shipped.stderr.contains("source edit") && !as_shipped.stdout.contains("--cutout"));

    let scratch = searched_workload(
        "darts",
        "batch_size = 4; layers = 3; unrolled = false; gpus = 2; fp16 = true",
    );
    for format in ["upstream", "toml", "json", "yaml", "csv", "args"] {
        scratch
            .run(&format!("export results/space --format {format}"))
            .exits(0)
            .says("no switch for unrolled = false")
            .says("no switch for gpus = 2")
            .says("no switch for fp16 = true");
    }
    scratch
        .run("export results/space")
        .exits(0)
        .prints("needs a source edit");
}

#[test]
fn detection_names_the_model_and_its_frozen_trunk() {
    let as_shipped = upstream("faster-rcnn", "batch_size = 3; gpus = 2; fp16 = true");
    assert_eq!(
        command(&as_shipped),
        "torchrun --nproc_per_node=2 train.py --dataset coco --use-v2 --model fasterrcnn_resnet50_fpn --weights-backbone \
         ResNet50_Weights.IMAGENET1K_V1 --batch-size 3 --world-size 2 --lr 0.0075 --aspect-ratio-group-factor 3 --amp"
    );
    assert!(!as_shipped.stderr.contains("source edit"));
    upstream(
        "faster-rcnn",
        "min_size = 600; classes = 3; mixed_orientation = true",
    )
    .prints("--aspect-ratio-group-factor -1\n")
    .says("pass min_size=600")
    .says("no switch for classes");
}

#[test]
fn classification_validates_at_the_trials_size() {
    let run = upstream(
        "classifier",
        "model = 'resnet18'; image_size = 112; optimizer = 'adam'",
    )
    .prints("no switch for optimizer");
    assert_eq!(
        command(&run),
        "python train.py --model resnet18 --batch-size 32 --opt adamw --train-crop-size 112 --val-crop-size 112 --val-resize-size 128"
    );
}

#[test]
fn a_dataset_size_brings_ffcvs_arguments() {
    let loader = "dataset_size = '82G'; os_cache = false; batches_ahead = 2";
    let run = upstream(
        "classifier",
        &format!("model = 'resnet18'; gpus = 4; order = 'random'; {loader}"),
    )
    .prints("#   torchrun");
    let code = "import ast\n_, assigned = ast.parse(text).body\nresult = {each.arg: ast.unparse(each.value) for each in assigned.value.keywords}";
    assert_eq!(
        python(code, &run.stdout),
        json!({"batch_size": "32", "os_cache": "False", "order": "OrderOption.RANDOM", "distributed": "True", "batches_ahead": "2"})
    );
    let run = upstream(
        "paws",
        &format!("{PAWS}; classes_per_batch = 70; order = 'quasi_random'; {loader}"),
    );
    assert_eq!(
        pyyaml(
            &run.prints("OrderOption.QUASI_RANDOM")
                .prints("distributed=False")
                .stdout
        ),
        imagenet()
    );
}
