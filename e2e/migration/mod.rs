//! Changes of workloads, beside Kubernetes' own API server and controllers. These tests cover what the simulator only
//! assumes. The planner's logic is tested in `src/operator/simulator/scenarios/`.

mod blocked;
mod brake;
mod budgets;
mod controllers;
mod dependents;
mod enforce;
mod failing;
mod findings;
mod healing;
mod levels;
mod owners;
mod policies;
mod restore;
mod rollbacks;
mod slow;
mod verdicts;
