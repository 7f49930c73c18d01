//! Plans of steps: approving one, and running it under the cluster's lease. It knows nothing of what a step does.
//!
//! Internal to kubewright: no stable interface.

mod consent;
mod executor;
mod lease;
mod plan;
mod queue;
mod step;
mod task;

pub use self::consent::{ApprovedPlan, Consent, Loss, LossKind, Named, Question};
pub use self::executor::{Reporter, execute};
pub use self::lease::{CARRIED_STATE, Lease};
pub use self::plan::{After, Plan, PlannedStep};
pub use self::step::{Action, Damage, Downloads, Effect, Info, Step};
pub use self::task::{Event, NodeSession, Task};
