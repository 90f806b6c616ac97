//! All the links of one namespace. Variables are never stored: a name is looked up by splitting
//! it, and the totals are kept up to date as Services come and go, so neither depends on how
//! many Services there are.

use std::collections::{BTreeMap, BTreeSet};

use super::Str;
use super::variables::{LinkedService, Variable, splits};

/// The Service whose variables every container gets, from the namespace `default`.
pub const API_SERVER: &str = "kubernetes";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub services: i64,
    pub variables: i64,
    pub bytes: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Links {
    services: BTreeMap<Str, LinkedService>,
    /// Names that more than one Service gives. Each counts once, at its longest value.
    shared: BTreeSet<Str>,
    variables: i64,
    bytes: i64,
}

impl Links {
    /// Adds, replaces or removes a Service. True if that changed anything.
    pub fn set(&mut self, name: &str, new: Option<LinkedService>) -> bool {
        if self.services.get(name) == new.as_ref() {
            return false;
        }
        if let Some(old) = self.services.remove(name) {
            self.count(name, &old, -1);
        }
        if let Some(new) = new {
            self.count(name, &new, 1);
            self.services.insert(name.into(), new);
        }
        true
    }

    fn count(&mut self, name: &str, service: &LinkedService, sign: i64) {
        for variable in service.variables(name) {
            let (rivals, variables, bytes) = self.share(name, &variable);
            self.variables += sign * variables;
            self.bytes += sign * bytes;
            if rivals == 1 && sign > 0 {
                self.shared.insert(variable.name);
            } else if rivals == 1 {
                self.shared.remove(&variable.name);
            }
        }
    }

    /// How many other Services give this variable, and what it adds to theirs in number and bytes.
    fn share(&self, name: &str, variable: &Variable) -> (usize, i64, i64) {
        let rivals = self.other_services_defining(&variable.name, name);
        let (count, most) = rivals.fold((0, 0), |(count, most), (_, rival)| (count + 1, rival.cost().max(most)));
        (count, i64::from(count == 0), (variable.cost() - most).max(0))
    }

    fn other_services_defining(&self, variable: &str, except: &str) -> impl Iterator<Item = (&str, Variable)> {
        splits(variable).filter(move |(name, _)| name != except).filter_map(move |(name, suffix)| {
            let (name, service) = self.services.get_key_value(&name)?;
            Some((name.as_str(), Variable { name: variable.into(), value: service.value(suffix)? }))
        })
    }

    /// The Services that give `variable`, each with its value. Of several, the kubelet picks at random.
    pub fn services_defining(&self, variable: &str) -> impl Iterator<Item = (&str, Variable)> {
        self.other_services_defining(variable, "")
    }

    /// What turning links off would remove: names that `api_server` gives stay.
    pub fn figures(&self, api_server: &LinkedService) -> Figures {
        let mut figures =
            Figures { services: self.services.len() as i64, variables: self.variables, bytes: self.bytes };
        for kept in api_server.variables(API_SERVER) {
            if let Some(cost) = self.services_defining(&kept.name).map(|(_, variable)| variable.cost()).max() {
                figures.variables -= 1;
                figures.bytes -= cost;
            }
        }
        figures
    }

    /// The figures if `name` were set to `new`.
    pub fn figures_with(&self, api_server: &LinkedService, name: &str, new: &LinkedService) -> Figures {
        let mut figures = self.figures(api_server);
        for (service, sign) in self.services.get(name).map(|old| (old, -1)).into_iter().chain([(new, 1)]) {
            figures.services += sign;
            for variable in service.variables(name) {
                let (_, variables, bytes) = self.share(name, &variable);
                figures.variables += sign * variables;
                figures.bytes += sign * bytes;
            }
        }
        figures
    }

    pub fn get(&self, name: &str) -> Option<&LinkedService> {
        self.services.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &LinkedService)> {
        self.services.iter().map(|(name, service)| (name.as_str(), service))
    }

    /// The Service called `name`, and those whose names go on from it after a hyphen.
    pub fn family(&self, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        // Of the characters in a name, the hyphen sorts first, and a dot right after it.
        self.services.range(Str::from(name)..Str::from(name) + ".").map(|(name, _)| name.as_str())
    }

    pub fn shared(&self) -> impl Iterator<Item = &str> {
        self.shared.iter().map(Str::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.services.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::links::variables::tests::linked;

    #[test]
    fn a_twenty_character_service_with_one_named_port_costs_what_execve_charges() {
        let mut links = Links::default();
        links.set(
            "abcdefghij0123456789",
            linked(json!({"clusterIP": "10.96.0.1", "ports": [{"name": "http", "port": 80}]})),
        );
        let names = 8 * 20 + 13 + 13 + 18 + 5 + 12 + 18 + 17 + 17;
        let values = 9 + 2 + 2 + 18 + 18 + 3 + 2 + 9;
        assert_eq!(
            links.figures(&LinkedService::usual_api_server()),
            Figures { services: 1, variables: 8, bytes: names + values + 80 }
        );
    }

    const NAMES: [&str; 7] =
        ["a", "a-service", "a-port-80-tcp", "a-service-port-b", "kubernetes", "kubernetes-service", "b"];

    proptest! {
        #![proptest_config(crate::seeded(300))]
        #[test]
        fn running_totals_equal_a_count_from_scratch(steps in prop::collection::vec((0..NAMES.len(), 0..4usize), 1..24)) {
            let shapes = [
                json!({"clusterIP": "None"}),
                json!({"clusterIP": "10.0.0.1", "ports": [{"port": 80}]}),
                json!({"clusterIP": "10.100.0.1", "ports": [{"name": "b-port", "port": 81}, {"name": "81-tcp", "port": 443}]}),
                json!({"clusterIP": "fd00::1", "ports": [{"name": "b", "port": 81}]}),
            ];
            let api_server = LinkedService::usual_api_server();
            let mut links = Links::default();
            for (name, shape) in steps {
                let new = linked(shapes[shape].clone());
                let foreseen = new.as_ref().map(|new| links.figures_with(&api_server, NAMES[name], new));
                links.set(NAMES[name], new);
                let mut all: BTreeMap<Str, Vec<i64>> = BTreeMap::new();
                for variable in links.iter().flat_map(|(name, service)| service.variables(name)) {
                    all.entry(variable.name.clone()).or_default().push(variable.cost());
                }
                let shared: Vec<_> = all.iter().filter(|(_, costs)| costs.len() > 1).map(|(name, _)| name.as_str()).collect();
                prop_assert_eq!(links.shared().collect::<Vec<_>>(), shared);
                api_server.variables(API_SERVER).for_each(|kept| drop(all.remove(&kept.name)));
                let figures = links.figures(&api_server);
                prop_assert_eq!(figures.variables, all.len() as i64);
                prop_assert_eq!(figures.bytes, all.values().filter_map(|costs| costs.iter().max()).sum::<i64>());
                if let Some(foreseen) = foreseen.filter(|_| !NAMES[name].starts_with(API_SERVER)) {
                    prop_assert_eq!(foreseen, figures);
                }
            }
        }
    }
}
