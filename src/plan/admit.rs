//! What admission does with one write. The cost of a decision doesn't depend on how many Services
//! the namespace has.

use super::evidence::Revision;
use super::governance::{Governance, is_enabled};
use super::standing::standing;
use super::{Case, Settings, level};
use crate::api::finding::{Finding, Rule, Severity};
use crate::api::ledger::Phase;
use crate::api::policy::{Kind, Mode};
use crate::api::report::{Level, Reason, State};
use crate::checks::namespace::thousands;
use crate::checks::{Scope, may_depend_on_links};
use crate::inventory::workload::{LinksField, Workload};
use crate::inventory::{Inventory, Namespace};
use crate::links::variables::LinkedService;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Abstain,
    /// Set the field, and our annotation.
    TurnOff,
    /// Take both out: the owner is rolling back.
    TakeOut,
    /// Take the field out, and note that it wasn't the owner who did.
    GiveBack,
    /// Ask again with the workload's retained revisions.
    NeedsRevisions,
}

/// The namespace in which a write is being made.
pub struct Desk<'a> {
    namespace: &'a Namespace,
    settings: &'a Settings,
    governance: Governance<'a>,
    api_server: LinkedService,
}

impl<'a> Desk<'a> {
    /// `None` where no policy applies.
    pub fn new(inventory: &'a Inventory, name: &str, settings: &'a Settings) -> Option<Self> {
        let namespace = inventory.namespaces.get(name)?;
        let governance = Governance::new(inventory, name, namespace, settings);
        (!governance.policies.is_empty()).then(|| Self {
            namespace,
            settings,
            governance,
            api_server: inventory.api_server(),
        })
    }

    fn level(&self) -> Level {
        let last = self.namespace.last_level();
        level::judge(self.namespace.links.figures(&self.api_server), self.governance.limits(self.settings), last)
    }

    /// `new` has no uid when it is a whole-object replace.
    pub fn workload(&self, new: &Workload, old: Option<&Workload>, revisions: Option<&[Revision]>) -> Decision {
        let scope = Scope::new(self.namespace, &self.api_server);
        let Ok(ledger) = self.namespace.ledger() else { return Decision::Abstain };
        let mut case = Case::one(new, &scope, &self.governance);
        case.entry = old.and_then(|old| ledger.get(old.uid.as_str())).cloned();
        let turns_off = case.policy.is_some_and(|policy| policy.invalid.is_none())
            && matches!(case.mode(), Some(Mode::NextRollout | Mode::Enforce));
        if !turns_off || new.ignored || (old.is_some() && !Kind::MUTABLE.contains(&new.kind)) {
            return Decision::Abstain;
        }
        let is_release = old.is_none_or(|old| old.template_hash != new.template_hash);
        // The newest revision of this template, or for an undo, which names its field, any that agrees with it.
        let is_rollback = |is_undo: bool| {
            let same =
                revisions.unwrap_or_default().iter().filter(|revision| revision.template_hash == new.template_hash);
            if is_undo {
                same.clone().any(|revision| !revision.is_off)
            } else {
                same.max_by_key(|revision| revision.number).is_some_and(|r| !r.is_off)
            }
        };
        let needs_revisions = is_release && old.is_some() && revisions.is_none() && new.kind.has_revisions();

        if old.is_some_and(|old| old.links_field == LinksField::OurFalse) {
            let is_replace = new.links_field == LinksField::Unset && new.uid.is_empty();
            if new.links_field != LinksField::OurFalse && !is_replace {
                return Decision::Abstain;
            }
            let keep = if is_replace { Decision::TurnOff } else { Decision::Abstain };
            return match is_replace {
                _ if !is_release || self.level() == Level::OverLimit => keep,
                _ if case.is_dependent() => Decision::GiveBack,
                _ if needs_revisions => Decision::NeedsRevisions,
                _ if !is_rollback(false) => keep,
                true => Decision::Abstain,
                false => Decision::TakeOut,
            };
        }

        // Downtime is no concern here: the restart is the owner's own.
        let is_wanted =
            matches!(standing(&case, Level::Ok), (State::Pending, _) | (_, Some(Reason::Downtime))) && case.may_start();
        // An owner who drops a field of their own, or ours, has said what they want. The stored ledger
        // may not show the hold yet, only the change that is gone.
        let was_unset = old.is_none_or(|old| {
            old.links_field == LinksField::Unset
                && case.phase().map_or(old.changed_annotation.is_none(), |phase| phase == Phase::Idle)
        });
        if !is_release
            || !is_wanted
            || !was_unset
            || new.links_field != LinksField::Unset
            || may_depend_on_links(&scope, new)
        {
            return Decision::Abstain;
        }
        if needs_revisions {
            return Decision::NeedsRevisions;
        }
        let is_vetoed = case.has_unknown_past() && revisions.unwrap_or_default().iter().any(|revision| revision.marked);
        if is_vetoed || is_rollback(true) { Decision::Abstain } else { Decision::TurnOff }
    }

    /// A Pod that is being created, with the `true` that defaulting gave it already read as unset.
    /// `parent` is the watched workload that it comes from, if it does.
    pub fn pod(&self, pod: &Workload, parent: Option<(Kind, &str)>) -> Decision {
        let scope = Scope::new(self.namespace, &self.api_server);
        if let Some((kind, name)) = parent {
            // The template is where these are set, unless a controller keeps us from it.
            let parent = self.namespace.workload(kind, name).map(|parent| Case::one(parent, &scope, &self.governance));
            if !parent.is_some_and(|parent| {
                parent.owner.is_some() && parent.workload.links_field == LinksField::Unset && !parent.workload.ignored
            }) {
                return Decision::Abstain;
            }
        }
        self.workload(&Workload { owner: None, ..pod.clone() }, None, None)
    }

    /// A workload's own findings, less those that the API server gives itself.
    pub fn workload_warnings(&self, workload: &Workload) -> Vec<Finding> {
        let scope = Scope::new(self.namespace, &self.api_server);
        let mut findings = Case::one(workload, &scope, &self.governance).findings(&self.governance, self.settings);
        findings.retain(|finding| {
            !crate::checks::api_server_warns_of(finding)
                && (finding.severity > Severity::Note || finding.rule == Rule::LinkDependency)
        });
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
        findings
    }

    /// What a Service would do to its namespace, as warnings.
    pub fn service_warnings(&self, name: &str, new: &LinkedService) -> Vec<String> {
        let mut warnings = Vec::new();
        let is_on = |rule| is_enabled(rule, self.governance.first(), self.settings);
        if self.namespace.links.get(name).is_none() && is_on(Rule::LinkCollision) {
            let at_risk = crate::checks::workloads_at_risk(self.namespace, &self.api_server, name, new);
            if !at_risk.is_empty() {
                let more = if at_risk.len() > 3 { " and more" } else { "" };
                let names: Vec<_> = at_risk
                    .iter()
                    .take(3)
                    .map(|workload| format!("{}/{}", workload.kind.lowercase(), workload.name))
                    .collect();
                let variable = crate::links::variables::to_env_name(name);
                warnings.push(format!(
                    "metadata.name: sets {variable}_PORT to a URL, which at their next restart may break {}{more}",
                    names.join(", ")
                ));
            }
        }
        let limits = self.governance.limits(self.settings);
        let figures = self.namespace.links.figures_with(&self.api_server, name, new);
        let level = level::judge(figures, limits, None);
        if level > level::judge(self.namespace.links.figures(&self.api_server), limits, None)
            && is_on(Rule::EnvironmentSize)
        {
            let (variables, bytes) = (thousands(figures.variables), thousands(figures.bytes));
            warnings.push(format!("spec.ports: takes the namespace to level {level}: {variables} link variables ({bytes} bytes) in each container with links on"));
        }
        warnings
    }
}
