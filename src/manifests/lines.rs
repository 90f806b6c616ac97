//! Which line each field of an object came from, in eight bytes a field.

use std::hash::Hasher;

/// A field path, hashed. `a.b`, `a[b]` and, for an index, `a[0]` are all one step down from `a`.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Trail(u64);

impl Trail {
    pub fn to(self, step: &str) -> Self {
        let mut hasher = fnv::FnvHasher::with_key(self.0 ^ 0x9e37_79b9_7f4a_7c15);
        // The API server's paths don't always keep a field's case.
        step.bytes().for_each(|byte| hasher.write_u8(byte.to_ascii_lowercase()));
        Self(hasher.finish())
    }

    fn short(self) -> u32 {
        (self.0 ^ (self.0 >> 32)) as u32
    }
}

#[derive(Clone, Debug, Default)]
pub struct Lines {
    pub first: u32,
    fields: Vec<(u32, u32)>,
}

impl Lines {
    pub fn starting_at(first: u32) -> Self {
        Self { first, fields: Vec::new() }
    }

    pub fn note(&mut self, trail: Trail, line: u32) {
        self.fields.push((trail.short(), line));
    }

    pub fn shrink(mut self) -> Self {
        self.fields.shrink_to_fit();
        self
    }

    /// The line of the field, or else of the nearest one above it that the file has.
    pub fn of(&self, mut path: &str) -> u32 {
        let (mut trail, mut line) = (Trail::default(), self.first);
        while !path.is_empty() {
            let (step, rest) = match path.strip_prefix('[') {
                Some(inside) => inside.split_once(']').unwrap_or((inside, "")),
                None => path.split_at(path.find(['.', '[']).unwrap_or(path.len())),
            };
            (trail, path) = (trail.to(step), rest.strip_prefix('.').unwrap_or(rest));
            line = self.fields.iter().rfind(|(hash, _)| *hash == trail.short()).map_or(line, |(_, line)| *line);
        }
        line
    }
}
