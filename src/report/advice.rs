//! What `advise` tried: memory against speed, the ranked table and each edit.

use minijinja::{Value, context};

use super::Figure;
use super::axis::Axis;
use super::chart::{Chart, FAILS, FITS, INK, Point, Shape, WIDE, memory_unit};
use crate::gpu::size::human;
use crate::record::{Advice, Advised, Remedy};

pub(super) fn section(advice: &Advice) -> Value {
    let (unchanged, recommended) = (&advice.unchanged, advice.recommended());
    let peak = |bytes: Option<u64>| bytes.map_or("-".into(), human);
    let remedy = |it: &Advised| {
        context! {
            title => it.title(),
            fits => it.fits,
            verdict => it.verdict(unchanged.budget_bytes),
            peak => peak(it.peak_tensor_bytes),
            speed => it.change_in_speed(),
            same_results => it.same_results,
            notes => it.notes.clone(),
            edit => &it.edit,
            is_recommended => recommended.iter().any(|other| std::ptr::eq(*other, it)),
        }
    };
    let refusals = advice.not_applied.iter();
    let refusals = refusals
        .map(|it| context! { title => Remedy::title(&it.changes, 1), reason => &it.reason });
    context! {
        card => &unchanged.gpu_mem,
        command => &advice.command,
        verdict => advice.verdict(),
        peak => peak(unchanged.measurement.whole_peak()),
        budget => human(unchanged.budget_bytes),
        chart => chart(advice),
        remedies => advice.remedies.iter().map(remedy).collect::<Value>(),
        not_applied => refusals.collect::<Value>(),
    }
}

fn chart(advice: &Advice) -> Option<Figure> {
    let unchanged = &advice.unchanged;
    let (peak, budget) = (unchanged.measurement.whole_peak()?, unchanged.budget_bytes);
    let (unit, unit_name) = memory_unit(peak.max(budget));
    let at = |speed: f64, bytes: u64| (speed * 100.0, bytes as f64 / unit);
    let mut points = vec![Point {
        at: at(1.0, peak),
        shape: Shape::Ring,
        colour: INK,
    }];
    for (position, it) in advice.remedies.iter().enumerate() {
        if let (Some(speed), Some(bytes)) = (it.relative_speed, it.peak_tensor_bytes) {
            let (shape, colour) = if it.fits {
                (Shape::Disc, FITS)
            } else {
                (Shape::Cross, FAILS)
            };
            let shapes = [shape, Shape::Number(position + 1)];
            points.extend(shapes.map(|shape| Point {
                at: at(speed, bytes),
                shape,
                colour,
            }));
        }
    }
    let level = budget as f64 / unit;
    let chart = (points.len() > 1).then(|| Chart {
        width: WIDE,
        x: Axis::covering(points.iter().map(|it| it.at.0)),
        x_title: "speed, % of the unchanged command's".into(),
        y: Axis::from_zero(points.iter().map(|it| it.at.1).chain([level])),
        y_title: format!("peak of tensors, {unit_name}"),
        levels: vec![(level, unchanged.gpu_mem.clone())],
        areas: Vec::new(),
        lines: Vec::new(),
        points,
    })?;
    Some(Figure {
        title: "Memory against speed".into(),
        svg: chart.svg(),
    })
}
