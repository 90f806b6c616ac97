//! Puts a workload's pods before the judge, with what its policy and its earlier pods allow them.

use super::{PlanContext, WorkloadPlan};
use crate::api::ledger::{Baseline, Migration, NO_BASELINE, Probation};
use crate::api::policy::Kind;
use crate::health::pod::Judge;
use crate::health::workload::{Health, tolerated};
use crate::health::{Lineage, WorkloadPod, baseline, current, jobs};

impl<'a> WorkloadPlan<'a> {
    pub fn probation(&self) -> Option<&Probation> {
        self.entry.as_ref()?.probation.as_deref()
    }

    /// What its pods were like before the change that is open or on probation.
    pub fn baseline(&self) -> Option<&Baseline> {
        let of_rollout = self.migration().and_then(Migration::open_start).and_then(|start| start.baseline.as_deref());
        of_rollout.or_else(|| self.probation()?.baseline.as_deref())
    }

    /// A baseline from those of its present pods that have links, or from those that don't.
    pub(super) fn take_baseline(&self, has_links: bool, context: &PlanContext) -> Option<Box<Baseline>> {
        if self.workload.kind == Kind::CronJob {
            return jobs::baseline(self.workload, self.runs);
        }
        let pods = self.pods.iter().filter(|pod| pod.pod.origin.has_links == has_links && !pod.pod.has_ended());
        baseline::take(self.workload, &self.health(None, pods, context))
    }

    pub fn health<'b>(
        &self,
        baseline: Option<&'b Baseline>,
        pods: impl IntoIterator<Item = &'a WorkloadPod<'a>>,
        context: &PlanContext<'b>,
    ) -> Health<'b>
    where
        'a: 'b,
    {
        Judge::new(self.workload, self.timing(), baseline.unwrap_or(&NO_BASELINE), context.clock())
            .health_of(pods.into_iter().copied())
    }

    /// The pods that can be blamed on links. If the template has links, a new pod that lacks them is another webhook's
    /// doing, and is left out.
    pub fn pods_without_links(&self) -> impl Iterator<Item = &'a WorkloadPod<'a>> + use<'a> {
        let workload = self.workload;
        // Until its controller has seen the template, the revision that it calls current is the one before.
        let is_any = workload.kind == Kind::CronJob || !workload.status.is_observed;
        // A pod that has failed for good is history once the template has links again.
        let is_left = move |pod: &WorkloadPod| (is_any || pod.lineage != Lineage::Current) && !pod.pod.has_ended();
        self.pods.iter().filter(move |pod| !pod.pod.origin.has_links && (workload.links_field.is_off() || is_left(pod)))
    }

    /// The pods of the current revision that have what the template says of links. Just after an undo, a Deployment may
    /// still call the revision that failed its current one.
    pub(super) fn pods_like_template(&self) -> impl Iterator<Item = &'a WorkloadPod<'a>> + use<'a> {
        let has_links = !self.workload.links_field.is_off();
        current(self.pods).filter(move |pod| pod.pod.origin.has_links == has_links)
    }

    pub fn health_without_links<'b>(&'b self, context: &PlanContext<'b>) -> Health<'b> {
        let baseline = self.probation().and_then(|probation| probation.baseline.as_deref());
        self.health(baseline, self.pods_without_links(), context)
    }

    /// How many of these pods may fail without the workload failing.
    pub fn excused(&self, health: &Health) -> usize {
        self.excused_among(health.count(|pod| pod.is_running()), health)
    }

    /// How many of so many pods may fail: one in ten of a large workload. Where we didn't start from full health, it is
    /// as large a share as was unwell before, less the earlier pods that still are. For example, two of three Vault
    /// members are standbys, and never Ready.
    pub(super) fn excused_among(&self, pods: usize, health: &Health) -> usize {
        let unwell_before =
            usize::from(health.judge.baseline.unwell_percent) * self.workload.status.desired as usize / 100;
        let has_links = health.pods.first().is_some_and(|one| one.pod.pod.origin.has_links);
        let earlier = self.pods.iter().filter(|pod| pod.pod.origin.has_links != has_links && !pod.pod.has_ended());
        let still_unwell = earlier.filter(|pod| !pod.pod.is_ready()).count();
        unwell_before.saturating_sub(still_unwell).max(tolerated(self.workload, pods))
    }
}
