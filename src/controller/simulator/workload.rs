//! A workload as the API server has it, with its controller and its pods.

use serde_json::{Value, json};

use crate::api::policy::Kind;
use crate::api::{CHANGED, NAME, RETRY};
use crate::plan::evidence::{Lineage, PodView};

/// What a workload's containers do about links.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Program {
    Indifferent,
    /// It crashes with links off, and nothing in its spec shows that.
    NeedsLinkUnseen,
    /// Its spec names a link of the Service `db`.
    NamesLink,
    /// It reads `DB_PORT` as a number, so it crashes with links on while the Service `db` exists.
    Collides,
}

#[derive(Clone, Copy, Debug)]
pub struct Design {
    pub name: &'static str,
    pub kind: Kind,
    pub program: Program,
    pub on_delete: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Template {
    pub image: u64,
    pub field: Option<bool>,
}

impl Template {
    pub fn is_off(self) -> bool {
        self.field == Some(false)
    }
}

/// What the namespace's Services mean for a container that starts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Services {
    pub has_db: bool,
    pub is_over_limit: bool,
}

#[derive(Clone, Debug)]
pub struct Pod {
    pub ordinal: i32,
    pub uid: String,
    pub template: Template,
    pub created: i64,
    pub is_crashing: bool,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub design: Design,
    pub uid: String,
    pub resource_version: u64,
    pub generation: i64,
    pub observed_generation: i64,
    pub replicas: i32,
    pub template: Template,
    pub changed_annotation: Option<&'static str>,
    pub retry_annotation: Option<String>,
    /// We are a manager of the field.
    pub we_own_field: bool,
    /// Each template that it has had, and whether it had our annotation then.
    pub revisions: Vec<(Template, bool)>,
    pub pods: Vec<Pod>,
}

impl Workload {
    pub fn new(design: Design, uid: String) -> Self {
        Self {
            design,
            uid,
            resource_version: 0,
            generation: 0,
            observed_generation: 0,
            replicas: 2,
            template: Template::default(),
            changed_annotation: None,
            retry_annotation: None,
            we_own_field: false,
            revisions: Vec::new(),
            pods: Vec::new(),
        }
    }

    pub fn has_our_false(&self) -> bool {
        self.template.is_off() && self.changed_annotation.is_some()
    }

    pub fn was_ever_changed(&self) -> bool {
        self.revisions.iter().any(|(_, has_our_annotation)| *has_our_annotation)
    }

    pub fn has_old_pods(&self) -> bool {
        !self.design.on_delete && self.pods.iter().any(|pod| pod.template != self.template)
    }

    pub fn fails_with(&self, template: Template, services: Services) -> bool {
        match self.design.program {
            Program::NeedsLinkUnseen if template.is_off() => true,
            Program::Collides if !template.is_off() && services.has_db => true,
            _ => !template.is_off() && services.is_over_limit,
        }
    }

    pub fn object(&self) -> Value {
        let args: &[&str] = match self.design.program {
            Program::NamesLink => &["$(DB_SERVICE_HOST)"],
            Program::Collides => &["--port", "$DB_PORT"],
            Program::Indifferent | Program::NeedsLinkUnseen => &[],
        };
        let container = json!({"name": "app", "image": format!("app:{}", self.template.image), "args": args});
        let mut object = json!({
            "apiVersion": "apps/v1",
            "kind": self.design.kind,
            "metadata": {
                "namespace": "shop",
                "name": self.design.name,
                "uid": self.uid,
                "generation": self.generation,
                "resourceVersion": self.resource_version.to_string(),
            },
            "spec": {
                "replicas": self.replicas,
                "strategy": {"type": if self.design.on_delete { "OnDelete" } else { "RollingUpdate" }},
                "template": {"spec": {"enableServiceLinks": self.template.field, "containers": [container]}},
            },
            "status": self.status(),
        });
        if let Some(value) = self.changed_annotation {
            object["metadata"]["annotations"][CHANGED] = value.into();
        }
        if let Some(value) = &self.retry_annotation {
            object["metadata"]["annotations"][RETRY] = value.as_str().into();
        }
        if self.we_own_field {
            object["metadata"]["managedFields"] = json!([{"manager": NAME, "fieldsV1": {"f:enableServiceLinks": {}}}]);
        }
        object
    }

    pub fn status(&self) -> Value {
        json!({
            "observedGeneration": self.observed_generation,
            "replicas": self.pods.len(),
            "updatedReplicas": self.pods.iter().filter(|pod| pod.template == self.template).count(),
            "availableReplicas": self.pods.iter().filter(|pod| !pod.is_crashing).count(),
        })
    }

    pub fn pod_views(&self) -> Vec<PodView> {
        let view = |pod: &Pod| PodView {
            name: format!("{}-{}", self.design.name, pod.ordinal).into(),
            uid: pod.uid.as_str().into(),
            lineage: match pod.template {
                template if template == self.template => Lineage::Current,
                template if template.image == self.template.image => Lineage::Replaced,
                _ => Lineage::Other,
            },
            created: pod.created,
            ready: !pod.is_crashing,
            crash: pod.is_crashing.then(|| "it crashed".into()),
            waiting: None,
        };
        self.pods.iter().map(view).collect()
    }

    /// One round of the workload's controller and of the kubelet.
    pub fn reconcile(&mut self, services: Services, now: i64) {
        self.observed_generation = self.generation;
        self.pods.retain(|pod| pod.ordinal < self.replicas);
        // A container that crashed is started again, with the links of today's Services.
        for index in 0..self.pods.len() {
            self.pods[index].is_crashing &= self.fails_with(self.pods[index].template, services);
        }
        if self.design.kind == Kind::Deployment {
            self.reconcile_deployment(services, now);
        } else {
            self.reconcile_stateful_set(services, now);
        }
    }

    /// Old pods that serve stay until the new ones are ready.
    fn reconcile_deployment(&mut self, services: Services, now: i64) {
        let template = self.template;
        for ordinal in 0..self.replicas {
            if !self.pods.iter().any(|pod| pod.ordinal == ordinal && pod.template == template) {
                self.start_pod(ordinal, services, now);
            }
        }
        let are_new_pods_ready = !self.pods.iter().any(|pod| pod.template == template && pod.is_crashing);
        self.pods.retain(|pod| pod.template == template || !(pod.is_crashing || are_new_pods_ready));
    }

    /// One pod is replaced at a time, and none while any is unready.
    fn reconcile_stateful_set(&mut self, services: Services, now: i64) {
        let is_whole = self.pods.len() == self.replicas as usize && !self.pods.iter().any(|pod| pod.is_crashing);
        if is_whole && self.has_old_pods() {
            let last_old = self.pods.iter().filter(|pod| pod.template != self.template).map(|pod| pod.ordinal).max();
            self.pods.retain(|pod| Some(pod.ordinal) != last_old);
        }
        for ordinal in 0..self.replicas {
            if !self.pods.iter().any(|pod| pod.ordinal == ordinal) {
                self.start_pod(ordinal, services, now);
            }
        }
    }

    fn start_pod(&mut self, ordinal: i32, services: Services, now: i64) {
        let (template, uid) = (self.template, format!("{}-{ordinal}-{now}", self.uid));
        self.pods.push(Pod { ordinal, uid, template, created: now, is_crashing: self.fails_with(template, services) });
    }
}
