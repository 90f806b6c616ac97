//! Sends a namespace's Events, oldest first.

use super::api_server::ApiServer;
use super::pass::Pass;
use crate::api::error::ErrorKind;
use crate::plan::events::Event;
use crate::plan::operator::requests::RequestKind;

impl<A: ApiServer> Pass<'_, A> {
    pub(super) async fn send_events(&mut self) {
        let (namespace, started) = (self.name, self.now());
        while let Some(event) = self.state.unsent_events.front()
            && self.may_try(RequestKind::Event)
        {
            if self.is_step_out_of_time(started) {
                return self.come_back_at_once();
            }
            let Event { kind, name, reason, message, .. } = event;
            let outcome = match self.context.api.create_event(namespace, event, self.now().wall).await {
                Ok(()) => {
                    tracing::info!(namespace, %kind, %name, reason, "{message}");
                    Ok(())
                }
                // An Event is named after its occurrence, so this one has been sent before.
                Err(error) if error.kind == ErrorKind::Conflict => Ok(()),
                Err(error) if matches!(error.kind, ErrorKind::BadRequest | ErrorKind::Invalid) => {
                    tracing::warn!(namespace, %error, reason, "dropped an Event that will never be accepted");
                    Ok(())
                }
                Err(error) => Err(error),
            };
            if self.record(RequestKind::Event, "create Events", outcome).is_some() {
                self.state.unsent_events.pop_front();
            }
        }
        self.state.unsent_events.shrink_to_fit();
    }
}
