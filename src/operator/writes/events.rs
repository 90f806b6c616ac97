//! Sends a namespace's Events, oldest first.

use crate::client::error::ErrorKind;
use crate::operator::pass::Pass;
use crate::operator::requests::ApiServer;
use crate::operator::requests::failing::RequestKind;
use crate::report::events::Event;

impl<A: ApiServer> Pass<'_, A> {
    pub async fn send_events(&mut self) {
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
