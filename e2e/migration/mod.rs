//! Changes of workloads, beside Kubernetes' own controllers.

mod batches;
mod blocked;
mod brake;
mod crashes;
mod dependents;
mod enforce;
mod failing;
mod findings;
mod levels;
mod owners;
mod pacing;
mod policies;
mod restore;
mod restraint;
mod rollbacks;
mod verdicts;
