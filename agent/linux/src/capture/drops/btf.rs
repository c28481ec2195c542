//! Just enough of the BPF Type Format to find a field's offset and an enum's names. The crates for
//! it are either under the LGPL, or keep their members private.

const MAGIC: u16 = 0xeb9f;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
/// A typedef, and the qualifiers.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];
const DEPTH_LIMIT: usize = 8;

pub struct Btf<'b> {
    /// A type's id is its position here, plus one.
    types: Vec<Type<'b>>,
    strings: &'b [u8],
}

struct Type<'b> {
    name: u32,
    kind: u32,
    /// For an alias, the id of its type.
    target: u32,
    members: &'b [[u8; 4]],
}

fn number(word: &[u8; 4]) -> u32 {
    u32::from_ne_bytes(*word)
}

/// How many words follow a type's first three.
fn extra_words(kind: u32, members: usize) -> Option<usize> {
    Some(match kind {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 1,
        3 => 3,
        6 | 13 => 2 * members,
        4 | 5 | 15 | 19 => 3 * members,
        _ => return None,
    })
}

impl<'b> Btf<'b> {
    pub fn parse(bytes: &'b [u8]) -> Option<Self> {
        let header: &[[u8; 4]; 6] = bytes.as_chunks().0.first_chunk()?;
        let [
            _,
            length,
            types_at,
            types_length,
            strings_at,
            strings_length,
        ] = header.map(|word| number(&word) as usize);
        let body = bytes
            .get(length..)
            .filter(|_| bytes.starts_with(&MAGIC.to_ne_bytes()))?;
        let mut words = body.get(types_at..)?.get(..types_length)?.as_chunks().0;
        let mut types = Vec::new();
        while let [name, info, target, rest @ ..] = words {
            let (kind, count) = (number(info) >> 24 & 0x1f, number(info) & 0xffff);
            let members;
            (members, words) = rest.split_at_checked(extra_words(kind, count as usize)?)?;
            types.push(Type {
                name: number(name),
                kind,
                target: number(target),
                members,
            });
        }
        Some(Self {
            types,
            strings: body.get(strings_at..)?.get(..strings_length)?,
        })
    }

    /// Of a field, or of a field's field, in bytes.
    pub fn offset(&self, structure: &str, path: &[&str]) -> Option<u16> {
        let (mut holder, mut bits) = (self.named(STRUCT, structure)?, 0u32);
        for name in path {
            let (offset, id) = self.member(holder, name, 0, &mut (0..10_000))?;
            (holder, bits) = (self.resolve(id)?, bits.checked_add(offset)?);
        }
        u16::try_from(bits / 8).ok()
    }

    pub fn enumerators(&self, name: &str) -> Option<Vec<(u32, &'b str)>> {
        let pairs = self.named(ENUM, name)?.members.as_chunks().0.iter();
        pairs
            .map(|[name, value]| Some((number(value), self.string(number(name))?)))
            .collect()
    }

    fn string(&self, at: u32) -> Option<&'b str> {
        std::ffi::CStr::from_bytes_until_nul(self.strings.get(at as usize..)?)
            .ok()?
            .to_str()
            .ok()
    }

    fn named(&self, kind: u32, name: &str) -> Option<&Type<'b>> {
        self.types.iter().find(|own| {
            own.kind == kind && !own.members.is_empty() && self.string(own.name) == Some(name)
        })
    }

    fn resolve(&self, id: u32) -> Option<&Type<'b>> {
        let by_id = |id: u32| self.types.get((id as usize).checked_sub(1)?);
        let chain = std::iter::successors(by_id(id), |alias| by_id(alias.target));
        chain
            .take(DEPTH_LIMIT)
            .find(|own| !ALIASES.contains(&own.kind))
    }

    /// Its offset in bits, and its type. It may lie inside a struct or union that has no name.
    fn member(
        &self,
        holder: &Type,
        name: &str,
        depth: usize,
        steps: &mut std::ops::Range<u32>,
    ) -> Option<(u32, u32)> {
        if depth > DEPTH_LIMIT || ![STRUCT, UNION].contains(&holder.kind) {
            return None;
        }
        holder
            .members
            .as_chunks()
            .0
            .iter()
            .find_map(|[own_name, id, offset]| {
                steps.next()?;
                // The top byte is a bit field's size.
                let (id, offset) = (number(id), number(offset) & 0xff_ffff);
                match self.string(number(own_name))? {
                    "" => self
                        .member(self.resolve(id)?, name, depth + 1, steps)
                        .map(|(inner, id)| (offset + inner, id)),
                    own => (own == name).then_some((offset, id)),
                }
            })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `struct skb { int len; union { int mark; }; }` and `enum why { FULL = 7 }`.
    fn sample() -> Vec<u8> {
        let strings = b"\0int\0skb\0len\0mark\0why\0FULL\0";
        let types: Vec<u32> = [
            &[1, 1 << 24, 4, 32][..],
            &[5, STRUCT << 24 | 2, 8, 9, 1, 0, 0, 3, 32],
            &[0, UNION << 24 | 1, 4, 13, 1, 0],
            &[18, ENUM << 24 | 1, 4, 22, 7],
        ]
        .concat();
        let size = types.len() as u32 * 4;
        let words = [24, 0, size, size, strings.len() as u32]
            .into_iter()
            .chain(types)
            .flat_map(u32::to_ne_bytes);
        MAGIC
            .to_ne_bytes()
            .into_iter()
            .chain([1, 0])
            .chain(words)
            .chain(*strings)
            .collect()
    }

    #[test]
    fn a_field_is_found_inside_a_nameless_union() {
        let bytes = sample();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(
            ["len", "mark", "head"].map(|field| btf.offset("skb", &[field])),
            [Some(0), Some(4), None]
        );
        assert_eq!(btf.enumerators("why"), Some(vec![(7, "FULL")]));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]
        #[test]
        fn damage_names_no_field_that_is_not_there(at in any::<prop::sample::Index>(), value in any::<u8>()) {
            let mut bytes = sample();
            *at.get_mut(&mut bytes) = value;
            prop_assert_eq!(Btf::parse(&bytes).and_then(|btf| btf.offset("skb", &["head"])), None);
        }
    }
}
