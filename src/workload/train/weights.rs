//! A model's tensors in one list, with their gradients beside them as in PyTorch's `.grad`.
//!
//! Layers hold only indices, so copying or perturbing a whole model is a loop over the list.

use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::tensor::{Distribution, FloatDType, Shape, Tensor, TensorMetadata};

use super::buckets::Buckets;
use crate::backend::{Kernels, Raw, Role, dry::label, raw};

#[derive(Clone, Copy, Debug)]
pub struct WeightId(pub(super) usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Trained,
    /// DARTS's mixing weights, which have an optimizer of their own.
    Architecture,
    Frozen,
    /// Not a parameter: running statistics and constants.
    Buffer,
}

impl Kind {
    pub fn learns(self) -> bool {
        matches!(self, Kind::Trained | Kind::Architecture)
    }
}

/// One slot for each weight.
pub type Gradients<B> = Vec<Option<Raw<B>>>;

pub struct Weights<B: Kernels> {
    values: Vec<Raw<B>>,
    kinds: Vec<Kind>,
    gradients: Arc<Mutex<Gradients<B>>>,
    buckets: Arc<Mutex<Buckets<B>>>,
    pub device: B::Device,
}

impl<B: Kernels> Weights<B> {
    pub fn new(device: &B::Device) -> Self {
        Self {
            values: Vec::new(),
            kinds: Vec::new(),
            gradients: Arc::default(),
            buckets: Arc::new(Mutex::new(Buckets::new(0, device))),
            device: device.clone(),
        }
    }

    pub fn random(&mut self, kind: Kind, shape: impl Into<Shape>, deviation: f64) -> WeightId {
        let noise = Distribution::Normal(0.0, deviation);
        self.push(
            kind,
            B::float_random(shape.into(), noise, &self.device, FloatDType::F32),
        )
    }

    pub fn filled(&mut self, kind: Kind, length: usize, value: f64) -> WeightId {
        self.push(
            kind,
            raw(Tensor::<B, 1>::full([length], value, &self.device)),
        )
    }

    /// Stops training every weight made so far.
    pub fn freeze(&mut self) {
        for kind in self.kinds.iter_mut().filter(|kind| kind.learns()) {
            *kind = Kind::Frozen;
        }
    }

    /// Takes the buckets in which DistributedDataParallel averages gradients over `ranks`.
    pub fn distribute(&mut self, ranks: usize) {
        if ranks > 1 {
            *lock(&self.buckets) = Buckets::new(self.count(Kind::learns), &self.device);
        }
    }

    pub(super) fn forward_begins(&self) {
        lock(&self.buckets).forward_begins(&self.device);
    }

    pub fn parameters(&self) -> usize {
        self.count(|kind| kind != Kind::Buffer)
    }

    pub fn value(&self, id: WeightId) -> &Raw<B> {
        &self.values[id.0]
    }

    pub fn kind(&self, id: WeightId) -> Kind {
        self.kinds[id.0]
    }

    pub fn ids(&self) -> impl Iterator<Item = WeightId> + use<B> {
        (0..self.values.len()).map(WeightId)
    }

    pub fn gradients(&self) -> MutexGuard<'_, Gradients<B>> {
        lock(&self.gradients)
    }

    /// Clears the gradients. They are freed when the result is dropped.
    pub fn take_gradients(&self) -> Gradients<B> {
        mem::replace(&mut self.gradients(), vec![None; self.values.len()])
    }

    /// Replaces each gradient, in place if `change` works in place.
    pub fn map_gradients(&self, mut change: impl FnMut(Raw<B>) -> Raw<B>) {
        for slot in self.gradients().iter_mut() {
            *slot = slot.take().map(&mut change);
        }
    }

    /// What adds a gradient to this weight's slot, for a backward rule to own.
    pub(super) fn gradient_sink(&self, id: WeightId) -> impl FnOnce(Raw<B>) + Send + use<B> {
        let (gradients, buckets) = (Arc::clone(&self.gradients), Arc::clone(&self.buckets));
        move |gradient| {
            lock(&buckets).gradient_arrives();
            let slot = &mut lock(&gradients)[id.0];
            let sum = match slot.take() {
                Some(earlier) => B::float_add(earlier, gradient),
                None => gradient,
            };
            label::<B>(&sum, Role::Gradient);
            *slot = Some(sum);
        }
    }

    /// Replaces each weight that has a `direction`, in place if `change` works in place.
    pub fn update(
        &mut self,
        directions: &Gradients<B>,
        mut change: impl FnMut(WeightId, Raw<B>, Raw<B>) -> Raw<B>,
    ) {
        let values = mem::take(&mut self.values).into_iter().zip(directions);
        let changed = values.enumerate().map(|(index, pair)| match pair {
            (value, Some(direction)) => change(WeightId(index), value, direction.clone()),
            (value, None) => value,
        });
        self.values = changed.collect();
    }

    /// A second model in storage of its own, with no gradients.
    pub fn duplicate(&self) -> Self {
        let mut copy = Self::new(&self.device);
        for (value, &kind) in self.values.iter().zip(&self.kinds) {
            copy.push(kind, B::float_mul_scalar(value.clone(), 1.0.into()));
        }
        copy
    }

    fn push(&mut self, kind: Kind, value: Raw<B>) -> WeightId {
        label::<B>(&value, Role::Weight);
        self.values.push(value);
        self.kinds.push(kind);
        self.gradients().push(None);
        WeightId(self.values.len() - 1)
    }

    fn count(&self, counts: impl Fn(Kind) -> bool) -> usize {
        let counted = self.ids().filter(|&id| counts(self.kind(id)));
        counted
            .map(|id| self.value(id).shape().num_elements())
            .sum()
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
