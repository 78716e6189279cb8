//! One forward pass over a model's weights, with autocast's cache of half-precision copies.

use std::cell::OnceCell;
use std::ops::Deref;

use burn::backend::Autodiff;
use burn::tensor::backend::AutodiffBackend;
use burn::tensor::{DType, FloatDType};

use super::{Kind, WeightId, Weights};
use crate::backend::{Graph, Kernels, Node, Raw, Role, dry::label};
use crate::workload::steps::Step;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Train,
    /// Everything is saved, but backward is asked only for the architecture's gradient.
    TrainArchitecture,
    Evaluate,
    /// Evaluation without `no_grad`: everything is saved, and backward never frees it.
    EvaluateKeepingGraph,
}

impl Mode {
    pub fn of(step: Step) -> Self {
        match step {
            Step::Train => Mode::Train,
            Step::Validate => Mode::Evaluate,
        }
    }
}

pub struct Pass<'a, B: Kernels> {
    graph: Graph<B>,
    pub weights: &'a Weights<B>,
    mode: Mode,
    in_graph: Vec<OnceCell<Node<B>>>,
}

impl<B: Kernels> Deref for Pass<'_, B> {
    type Target = Graph<B>;

    fn deref(&self) -> &Graph<B> {
        &self.graph
    }
}

impl<'a, B: Kernels> Pass<'a, B> {
    pub fn new(weights: &'a Weights<B>, mode: Mode, fp16: bool) -> Self {
        if mode == Mode::Train {
            weights.forward_begins();
        }
        let graph = Graph::new(fp16, &weights.device);
        Self {
            graph: match mode {
                Mode::Train | Mode::Evaluate => graph,
                Mode::TrainArchitecture | Mode::EvaluateKeepingGraph => graph.saving_everything(),
            },
            weights,
            mode,
            in_graph: weights.ids().map(|_| OnceCell::new()).collect(),
        }
    }

    /// Ends the pass as leaving `autocast` does, and returns what it still holds.
    pub fn finish(self) -> Graph<B> {
        self.graph
    }

    pub fn is_training(&self) -> bool {
        matches!(self.mode, Mode::Train | Mode::TrainArchitecture)
    }

    /// A weight that stays fp32 under autocast.
    pub fn full_precision(&self, id: WeightId) -> Node<B> {
        self.weight(id, DType::F32)
    }

    /// A weight in the compute type.
    pub fn autocast(&self, id: WeightId) -> Node<B> {
        self.weight(id, self.compute_type())
    }

    fn weight(&self, id: WeightId, dtype: DType) -> Node<B> {
        let enter = || {
            let mut value = self.weights.value(id).clone();
            if dtype != DType::F32 {
                value = B::float_cast(value, dtype.into());
                label::<B>(&value, Role::Weight);
            }
            if !self.differentiates(self.weights.kind(id)) {
                return Autodiff::<B>::from_inner(value);
            }
            let sink = self.weights.gradient_sink(id);
            self.apply([], |[]| {
                (value, |grad: Raw<B>, _| {
                    sink(B::float_cast(grad, FloatDType::F32));
                    []
                })
            })
        };
        self.in_graph[id.0].get_or_init(enter).clone()
    }

    fn differentiates(&self, kind: Kind) -> bool {
        match self.mode {
            Mode::Train => kind.learns(),
            Mode::TrainArchitecture => kind == Kind::Architecture,
            Mode::Evaluate | Mode::EvaluateKeepingGraph => false,
        }
    }
}
