//! What a reader is told. A command is kept apart from the text around it, so that each output can set it off, and
//! keep it whole.

use std::fmt;

/// Some sentences. If there is a command, the last of them leads up to it, and has no full stop.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Advice {
    pub text: String,
    pub command: Option<String>,
}

/// One piece of advice after another. Only the last may be without a command.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Message(Vec<Advice>);

impl Message {
    pub fn with_command(text: impl Into<String>, command: String) -> Self {
        Self(vec![Advice { text: text.into(), command: Some(command) }])
    }

    pub fn then(mut self, next: impl Into<Self>) -> Self {
        for advice in next.into().0 {
            match self.0.last_mut() {
                Some(last) if last.command.is_none() => {
                    *last = Advice { text: format!("{} {}", last.text, advice.text), ..advice };
                }
                _ => self.0.push(advice),
            }
        }
        self
    }

    pub fn parts(&self) -> &[Advice] {
        &self.0
    }
}

impl From<String> for Message {
    fn from(text: String) -> Self {
        Self(vec![Advice { text, command: None }])
    }
}

impl From<&str> for Message {
    fn from(text: &str) -> Self {
        text.to_string().into()
    }
}

/// The form for a report or an Event. A command at the end stands bare, so that it can be copied. Any other is in
/// backticks, which show where it ends.
impl fmt::Display for Message {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (index, Advice { text, command }) in self.0.iter().enumerate() {
            match command {
                Some(command) if index + 1 < self.0.len() => write!(out, "{text}: `{command}`. ")?,
                Some(command) => write!(out, "{text}: {command}")?,
                None => out.write_str(text)?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_look() -> Message {
        Message::with_command("To look", "kubectl get pods".into())
    }

    #[test]
    fn sentences_join_the_text_that_leads_up_to_the_next_command() {
        let message = Message::from("It is down.").then("Nobody knows why.").then(to_look());
        let text = "It is down. Nobody knows why. To look".into();
        assert_eq!(message.parts(), [Advice { text, command: Some("kubectl get pods".into()) }]);
    }

    #[test]
    fn only_a_command_that_something_follows_is_quoted() {
        assert_eq!(to_look().to_string(), "To look: kubectl get pods");
        assert_eq!(to_look().then("Then wait.").to_string(), "To look: `kubectl get pods`. Then wait.");
    }
}
