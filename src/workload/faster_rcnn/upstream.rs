//! The command line of torchvision's `references/detection`.

use crate::space::Config;
use crate::workload::upstream::{Recipe, Upstream, options, switch, torchvision_launch};

pub(super) const UPSTREAM: Upstream = Upstream {
    source_edits,
    keyless_knobs: &["image_height", "image_width", "boxes", "mixed_orientation"],
    ..Upstream::new(
        recipe,
        "batch norm is frozen, but padding and the losses' averages follow each step's images",
    )
};

/// The default learning rate, and the total batch that it is meant for.
const RATE: (f64, f64) = (0.02, 16.0);
const COCO_CLASSES: usize = 91;
/// The constructor's defaults.
const SIDE_LIMITS: [(&str, usize); 2] = [("min_size", 800), ("max_size", 1333)];

fn recipe(config: &Config) -> Recipe {
    let [height, width, boxes] =
        ["image_height", "image_width", "boxes"].map(|knob| config.count(knob));
    let images = config.count("batch_size") * config.count("gpus");
    let rate = RATE.0 * images as f64 / RATE.1;
    let (launch, rate) = (torchvision_launch(config), (rate * 1e6).round() / 1e6);
    let flags = [("--batch-size", "batch_size"), ("--world-size", "gpus")];
    let (knobs, amp) = (options(config, &flags), switch(config, "--amp", "fp16"));
    let is_mixed = config.flag("mixed_orientation");
    let grouping = if is_mixed { -1 } else { 3 };
    // The default is Mask R-CNN, and without these weights the whole trunk trains. Without
    // `--use-v2` every box's mask goes to the card and is rescaled there, although none is used.
    let body = format!(
        "{launch} --dataset coco --use-v2 --model fasterrcnn_resnet50_fpn --weights-backbone \
         ResNet50_Weights.IMAGENET1K_V1{knobs} --lr {rate} \
         --aspect-ratio-group-factor {grouping}{amp}\n"
    );
    Recipe {
        title: "For references/detection in torchvision 0.16 or later.",
        remarks: vec![
            format!(
                "add --data-path; there is no switch for image_height, image_width or boxes: the fit holds if no image rescales to more than one of {height} x {width} does, and none has over {boxes} boxes"
            ),
            format!("the learning rate is scaled linearly to a total batch of {images}"),
        ],
        body,
    }
}

fn source_edits(config: &Config) -> Vec<String> {
    let mut edits = Vec::new();
    for (knob, default) in SIDE_LIMITS {
        let side = config.count(knob);
        if side != default {
            edits.push(format!(
                "train.py has no switch for {knob}; pass {knob}={side} where it builds the model"
            ));
        }
    }
    let classes = config.count("classes");
    if classes != COCO_CLASSES {
        edits.push(format!("train.py has no switch for classes, and takes COCO's {COCO_CLASSES}; make its get_dataset return {classes}"));
    }
    edits
}
