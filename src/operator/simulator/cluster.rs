//! The objects of the namespace `shop`, and the API server that answers the operator's requests for them.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::promises::Record;
use super::workload::{Surroundings, Workload};
use crate::api::changed_at;
use crate::api::ledger::LedgerEntries;
use crate::api::policy::Mode;
use crate::api::report::{NamespaceReport, Signature};
use crate::client::error::ApiError;
use crate::client::list;
use crate::inventory::Item;
use crate::inventory::resource::Resource;
use crate::links::Str;
use crate::migration::{Patch, Target};
use crate::operator::requests::ApiServer;
use crate::operator::requests::http::report_object;
use crate::operator::writes::policy_status::StatusWrite;
use crate::report::events::Event;

/// What goes wrong during one pass.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// Each write is carried out, and its reply never comes.
    RepliesLost,
    ReportRefused,
    /// The operator dies once it has made this many writes.
    CrashAfter(usize),
}

#[derive(Default)]
pub struct Cluster {
    pub workloads: Vec<Workload>,
    /// What the promises need to know of each workload's past, in the same order.
    pub records: Vec<Record>,
    pub surroundings: Surroundings,
    pub was_ever_over_limit: bool,
    pub is_braked: bool,
    /// Another webhook gives every template that is written a label with this value.
    pub stamp: u64,
    pub policy: Option<Value>,
    pub report: Option<Value>,
    pub fault: Fault,
    pub writes: usize,
    /// The name of each state that a stored ledger has held.
    pub stored_states: BTreeSet<String>,
    events: HashSet<u64>,
    resource_version: u64,
}

pub fn item_of(object: &Value) -> (Resource, Item) {
    let resource = Resource::of(object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap()).unwrap();
    (resource, list::reduce(resource, object.to_string().as_bytes()).unwrap().0)
}

fn conflict() -> ApiError {
    ApiError::from_status(409, "the object has been modified")
}

fn not_found() -> ApiError {
    ApiError::from_status(404, "not found")
}

impl Cluster {
    pub fn next_version(&mut self) -> u64 {
        self.resource_version += 1;
        self.resource_version
    }

    pub fn mode(&self) -> Option<Mode> {
        self.policy.as_ref().map(|policy| serde_json::from_value(policy["spec"]["mode"].clone()).unwrap())
    }

    /// Stores a workload whose spec has changed.
    pub fn store_spec(&mut self, index: usize, mut workload: Workload) {
        workload.resource_version = self.next_version();
        workload.generation += 1;
        if workload.revisions.last().is_none_or(|(template, _)| *template != workload.template) {
            workload.revisions.push((workload.template, workload.changed_annotation.is_some()));
        }
        self.workloads[index] = workload;
    }

    pub fn run_controllers(&mut self, now: i64) {
        for index in 0..self.workloads.len() {
            let status = self.workloads[index].status();
            self.workloads[index].reconcile(self.surroundings, now);
            if self.workloads[index].status() != status {
                self.workloads[index].resource_version = self.next_version();
            }
        }
    }

    /// The workload's entry in the stored ledger, or JSON's null.
    pub fn stored_entry(&self, index: usize) -> &Value {
        self.report.as_ref().map_or(&Value::Null, |report| &report["ledger"]["entries"][&self.workloads[index].uid])
    }

    fn index_of(&self, name: &str) -> usize {
        self.workloads.iter().position(|workload| workload.design.name == name).unwrap()
    }

    fn patch(&mut self, target: &Target, patch: Patch, now: Timestamp) -> Result<Item, ApiError> {
        let index = self.index_of(&target.name);
        let mut workload = self.workloads[index].clone();
        if let Patch::ReleaseOwnership(_) = patch {
            if (workload.uid.as_str(), workload.generation) != (target.uid.as_str(), target.generation)
                || !workload.we_own_field
            {
                return Err(ApiError::from_status(422, "a test of the patch failed"));
            }
            self.workloads[index] = Workload { we_own_field: false, resource_version: self.next_version(), ..workload };
        } else {
            if workload.resource_version != target.resource_version {
                return Err(conflict());
            }
            self.check_patch(index, patch);
            let is_off = patch.field_after().is_off();
            workload.template.field = is_off.then_some(false);
            workload.changed_annotation = is_off.then(|| changed_at(now));
            workload.template.stamp = self.stamp;
            workload.has_had_trouble = false;
            workload.deleted_by_us.clear();
            workload.we_own_field = is_off;
            self.store_spec(index, workload);
        }
        Ok(item_of(&self.workloads[index].object()).1)
    }

    fn write_report(&mut self, mut object: Value, ledger: &LedgerEntries) -> Result<Item, ApiError> {
        if self.fault == Fault::ReportRefused {
            return Err(ApiError::from_status(500, "etcdserver: leader changed"));
        }
        let stored_version = self.report.as_ref().map_or(&Value::Null, |stored| &stored["metadata"]["resourceVersion"]);
        if *stored_version != object["metadata"]["resourceVersion"] {
            return Err(conflict());
        }
        self.stored_states.extend(ledger.values().map(|entry| entry.migration.to_string()));
        object["metadata"]["namespace"] = "shop".into();
        object["metadata"]["resourceVersion"] = self.next_version().to_string().into();
        Ok(item_of(self.report.insert(object)).1)
    }

    fn write_status(&mut self, write: &StatusWrite) -> Result<Item, ApiError> {
        let version = json!(self.next_version().to_string());
        let policy = self.policy.as_mut().ok_or_else(not_found)?;
        if policy["metadata"]["resourceVersion"] != json!(write.policy.resource_version.to_string()) {
            return Err(conflict());
        }
        policy["metadata"]["resourceVersion"] = version;
        policy["status"] = write.status.clone();
        Ok(item_of(policy).1)
    }
}

pub struct FakeApiServer(pub Rc<RefCell<Cluster>>);

impl FakeApiServer {
    /// A crash is a write that never returns. The pass is then dropped, with all that the operator knew.
    async fn write<T>(&self, write: impl FnOnce(&mut Cluster) -> Result<T, ApiError>) -> Result<T, ApiError> {
        let fault = self.0.borrow().fault;
        if fault == Fault::CrashAfter(0) {
            return std::future::pending().await;
        }
        let mut cluster = self.0.borrow_mut();
        cluster.writes += 1;
        let reply = write(&mut cluster);
        if let Fault::CrashAfter(writes) = fault {
            cluster.fault = Fault::CrashAfter(writes - 1);
        }
        if fault == Fault::RepliesLost { Err(ApiError::no_answer("the connection was reset")) } else { reply }
    }
}

impl ApiServer for FakeApiServer {
    async fn get(&self, resource: Resource, _: &str, name: &str) -> Result<Item, ApiError> {
        let cluster = self.0.borrow();
        let object = match resource {
            Resource::Report => cluster.report.clone(),
            Resource::Policy => cluster.policy.clone(),
            _ => Some(cluster.workloads[cluster.index_of(name)].object()),
        };
        Ok(item_of(&object.ok_or_else(not_found)?).1)
    }

    async fn list_changed_before(&self, _: &str) -> Result<HashSet<Str>, ApiError> {
        let cluster = self.0.borrow();
        let changed = cluster.workloads.iter().filter(|workload| workload.was_ever_changed());
        Ok(changed.map(|workload| workload.uid.as_str().into()).collect())
    }

    async fn patch(&self, _: &str, target: &Target, patch: Patch, now: Timestamp) -> Result<Item, ApiError> {
        self.write(|cluster| cluster.patch(target, patch, now)).await
    }

    async fn delete_pod(&self, _: &str, _: &str, uid: &str) -> Result<(), ApiError> {
        self.write(|cluster| {
            let has_pod = |workload: &Workload| workload.pods.iter().any(|pod| pod.uid == uid);
            let index = cluster.workloads.iter().position(has_pod).ok_or_else(not_found)?;
            cluster.check_deletion(index, uid);
            let Workload { pods, deleted_by_us, .. } = &mut cluster.workloads[index];
            deleted_by_us.extend(pods.extract_if(.., |pod| pod.uid == uid).map(|pod| pod.ordinal));
            Ok(())
        })
        .await
    }

    async fn create_event(&self, _: &str, event: &Event, _: Timestamp) -> Result<(), ApiError> {
        self.write(|cluster| if cluster.events.insert(event.key) { Ok(()) } else { Err(conflict()) }).await
    }

    async fn write_report(
        &self,
        report: &NamespaceReport,
        ledger: &LedgerEntries,
        signature: &Signature,
        version: Option<u64>,
    ) -> Result<Item, ApiError> {
        self.write(|cluster| cluster.write_report(report_object(report, ledger, signature, version), ledger)).await
    }

    async fn delete_report(&self, _: &str, _: u64) -> Result<(), ApiError> {
        self.write(|cluster| cluster.report.take().map(drop).ok_or_else(not_found)).await
    }

    async fn write_status(&self, write: &StatusWrite) -> Result<Item, ApiError> {
        self.write(|cluster| cluster.write_status(write)).await
    }

    async fn probe_webhook(&self, _: &str) -> Result<(), ApiError> {
        Ok(())
    }
}
