//! Writes a namespace's ServiceLinkReport.

use std::time::Duration;

use super::report_write::{self, ReportWrite, Wanted};
use crate::api::NAME;
use crate::api::report::NamespaceReport;
use crate::client::error::ApiError;
use crate::inventory::Record;
use crate::inventory::resource::Resource;
use crate::operator::pass::Pass;
use crate::operator::requests::ApiServer;
use crate::operator::requests::failing::RequestKind;

/// Two writers that kept answering each other at once would flood the API server.
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_secs(1);

impl<A: ApiServer> Pass<'_, A> {
    pub async fn save_report(&mut self, wanted: &Wanted<'_>) {
        let (context, now) = (self.context, self.now());
        let decide = |namespace: &_| report_write::decide(wanted, self.state, namespace, context.is_stopping(), now);
        let Some(write) = context.with_namespace(self.name, decide) else { return };
        let outcome = match write {
            ReportWrite::LeaveUnreadable => return,
            ReportWrite::PlanAgain => return self.come_back_at_once(),
            ReportWrite::NotBefore(time) => return self.result.come_back_by(time),
            ReportWrite::UpToDate => Ok(()),
            _ if !self.may_try(RequestKind::Report) => return,
            ReportWrite::Create => self.write_report(wanted.report, None).await,
            ReportWrite::Replace { resource_version } => self.write_report(wanted.report, Some(resource_version)).await,
            ReportWrite::Delete { resource_version } => self.delete_report(resource_version).await,
        };
        self.state.report_digest = outcome.is_ok().then_some(wanted.steady_digest);
        if write != ReportWrite::UpToDate {
            self.state.report_written_at = Some(self.now().instant);
            self.touch_cluster_statuses();
        }

        // Someone else has written or deleted it. The next pass starts from what is there now.
        let stale_version = self.state.report_version.unwrap_or_default();
        if outcome.as_ref().is_err_and(ApiError::is_stale_view)
            && context.read_again(Resource::Report, self.name, NAME, stale_version).await.is_ok()
        {
            return self.result.come_back_by(context.now().instant + PAUSE_AFTER_CONFLICT);
        }
        self.record(RequestKind::Report, "write the ServiceLinkReport", outcome);
        context.with_namespace(self.name, |namespace| {
            report_write::announce(self.state, wanted.report, namespace, context.now());
        });
    }

    async fn write_report(&mut self, report: &NamespaceReport, resource_version: Option<u64>) -> Result<(), ApiError> {
        let reply = self
            .context
            .api
            .write_report(report, &self.state.ledger, &self.context.signature(), resource_version)
            .await?;
        self.context.cache.store_reply(Resource::Report, reply.clone());
        let Record::Report(stored) = reply.record else { return Err(ApiError::malformed("it is not a report")) };
        report_write::record_stored(self.state, *stored)
    }

    async fn delete_report(&self, resource_version: u64) -> Result<(), ApiError> {
        self.context.api.delete_report(self.name, resource_version).await?;
        self.context.cache.remove(Resource::Report, self.name, NAME, resource_version);
        Ok(())
    }
}
