//! Runs trials. A study hands each [`Job`] to its [`Executor`], through a [`Pool`].
//!
//! The real executor is the `parent` of this same executable, started as a [`worker`]. The worker
//! runs a Burn workload in itself, or starts a user's command.

mod capture;
mod clock;
mod executable;
mod executor;
#[cfg(test)]
pub mod fake;
mod interrupt;
mod live_log;
mod parent;
mod pool;
mod protocol;
mod tree;
mod warm;
pub mod worker;

pub use executable::build_id;
pub use executor::{Executor, Placement, Tell};
pub use interrupt::Interrupt;
pub use parent::Workers;
pub use pool::{Attempt, Pool};
pub use protocol::{Finished, Job, News, Runnable, WORKER_COMMAND};
pub use warm::Warming;
