//! What a value says, apart from how it lies in memory.

use serde::ser::{self, Serialize};
use serde_json::{Error, Result};

use super::tape::{Kind, Mark, Tape, written_order};

/// With its feature `arbitrary_precision`, serde_json gives a number as a struct with one field of
/// this name, which has its text.
const NUMBER_AS_TEXT: &str = "$serde_json::private::Number";

/// Which differences between two values count. The order of a map or a struct never does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    /// The names of types do not, nor the widths of numbers, nor serde_json's features.
    Request,
    /// The same, but a number that comes as text keeps all its digits.
    ExactRequest,
    /// Names and widths do, since they may be all that tells two untagged variants apart. The order
    /// of a sequence does not, since a `HashSet` has another in each copy.
    Answer,
}

pub(super) struct Shape {
    pub tape: Tape,
    /// Whether [`Reading::ExactRequest`] would give another.
    pub is_rounded: bool,
    reading: Reading,
}

/// Whether JSON would write a value as `null`.
pub(super) struct IsNull(bool);

impl Shape {
    pub fn of(value: &(impl Serialize + ?Sized), reading: Reading) -> Result<Self> {
        let mut shape = Self { tape: Tape::default(), is_rounded: false, reading };
        value.serialize(&mut shape)?;
        Ok(shape)
    }

    fn leaf(&mut self, kind: Kind, content: impl AsRef<[u8]>) -> Result<IsNull> {
        self.tape.leaf(kind, content.as_ref());
        Ok(IsNull(kind == Kind::Null))
    }

    fn named(&mut self, type_name: &str) -> &mut Self {
        if self.reading == Reading::Answer {
            self.tape.leaf(Kind::Text, type_name.as_bytes());
        }
        self
    }

    fn begin(&mut self, kind: Kind, variant: Option<&str>) -> Result<Parts<'_>> {
        let variant = variant.map(|name| {
            let mark = self.tape.mark();
            self.tape.leaf(Kind::Text, name.as_bytes());
            mark
        });
        let (content, unordered) = (self.tape.mark(), Vec::new());
        Ok(Parts { shape: self, kind: Some(kind), variant, content, entry: content, unordered })
    }

    /// As serde_json reads the text without `arbitrary_precision`.
    fn round(&mut self, number: &str) -> Result<IsNull> {
        use ser::Serializer;

        self.is_rounded = true;
        match (number.parse(), number.parse()) {
            (Ok(whole), _) => self.serialize_u64(whole),
            (_, Ok(negative @ ..0)) => self.serialize_i64(negative),
            _ => self.serialize_f64(number.parse().map_err(ser::Error::custom)?),
        }
    }
}

macro_rules! integers {
    ($($method:ident $number:ty)*) => {
        $(fn $method(self, number: $number) -> Result<IsNull> {
            self.named(stringify!($number)).tape.integer(number);
            Ok(IsNull(false))
        })*
    };
}

impl<'a> ser::Serializer for &'a mut Shape {
    type Ok = IsNull;
    type Error = Error;
    type SerializeSeq = Parts<'a>;
    type SerializeTuple = Parts<'a>;
    type SerializeTupleStruct = Parts<'a>;
    type SerializeTupleVariant = Parts<'a>;
    type SerializeMap = Parts<'a>;
    type SerializeStruct = Parts<'a>;
    type SerializeStructVariant = Parts<'a>;

    integers! {
        serialize_i8 i8 serialize_i16 i16 serialize_i32 i32 serialize_i64 i64 serialize_i128 i128
        serialize_u8 u8 serialize_u16 u16 serialize_u32 u32 serialize_u64 u64 serialize_u128 u128
    }

    fn serialize_bool(self, value: bool) -> Result<IsNull> {
        self.leaf(Kind::Bool, [value.into()])
    }

    fn serialize_f32(self, number: f32) -> Result<IsNull> {
        self.named("f32").serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<IsNull> {
        let bits = if number.is_nan() { u64::MAX } else { number.to_bits() };
        self.leaf(Kind::Float, bits.to_be_bytes())?;
        Ok(IsNull(!number.is_finite()))
    }

    fn serialize_char(self, letter: char) -> Result<IsNull> {
        self.named("char").serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Result<IsNull> {
        self.leaf(Kind::Text, text)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<IsNull> {
        self.leaf(Kind::Bytes, bytes)
    }

    fn serialize_none(self) -> Result<IsNull> {
        self.serialize_unit_struct("None")
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<IsNull> {
        let mark = self.tape.mark();
        let IsNull(is_null) = value.serialize(self.named("Some"))?;
        if is_null {
            self.tape.branch(Kind::SomeNull, mark);
        }
        Ok(IsNull(is_null))
    }

    fn serialize_unit(self) -> Result<IsNull> {
        self.leaf(Kind::Null, [])
    }

    fn serialize_unit_struct(self, name: &str) -> Result<IsNull> {
        self.named(name).serialize_unit()
    }

    fn serialize_unit_variant(self, name: &str, _: u32, variant: &str) -> Result<IsNull> {
        self.named(name).serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &str,
        value: &T,
    ) -> Result<IsNull> {
        value.serialize(self.named(name))
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<IsNull> {
        let mark = self.tape.mark();
        self.named(name).serialize_str(variant)?;
        value.serialize(&mut *self)?;
        self.tape.branch(Kind::Pair, mark);
        Ok(IsNull(false))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts<'a>> {
        self.begin(Kind::List, None)
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts<'a>> {
        self.begin(Kind::List, None)
    }

    fn serialize_tuple_struct(self, name: &str, _: usize) -> Result<Parts<'a>> {
        self.named(name).begin(Kind::List, None)
    }

    fn serialize_tuple_variant(
        self,
        name: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Parts<'a>> {
        self.named(name).begin(Kind::List, Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts<'a>> {
        self.begin(Kind::Map, None)
    }

    fn serialize_struct(self, name: &str, _: usize) -> Result<Parts<'a>> {
        self.named(name).begin(Kind::Map, None)
    }

    fn serialize_struct_variant(
        self,
        name: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Parts<'a>> {
        self.named(name).begin(Kind::Map, Some(variant))
    }
}

/// A list or a map that is being read.
pub(super) struct Parts<'a> {
    shape: &'a mut Shape,
    /// `None` once it has turned out to be a number.
    kind: Option<Kind>,
    variant: Option<Mark>,
    content: Mark,
    /// The latest key of a map.
    entry: Mark,
    /// Where each part begins, if their order does not count.
    unordered: Vec<usize>,
}

impl Parts<'_> {
    fn add(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        if self.shape.reading == Reading::Answer {
            self.unordered.push(self.shape.tape.mark().at);
        }
        value.serialize(&mut *self.shape).map(drop)
    }

    fn add_key(&mut self, key: &(impl Serialize + ?Sized)) -> Result<()> {
        self.entry = self.shape.tape.mark();
        self.unordered.push(self.entry.at);
        key.serialize(&mut *self.shape).map(drop)
    }

    fn add_value(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        value.serialize(&mut *self.shape)?;
        self.shape.tape.branch(Kind::Pair, self.entry);
        Ok(())
    }

    fn add_field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Result<()> {
        if name == NUMBER_AS_TEXT
            && self.shape.reading == Reading::Request
            && let Some(number) = serde_json::to_value(value)?.as_str()
        {
            self.kind = None;
            return self.shape.round(number).map(drop);
        }
        self.add_key(name).and_then(|()| self.add_value(value))
    }

    fn close(self) -> Result<IsNull> {
        let Shape { tape, reading, .. } = self.shape;
        // An answer is compared and never hashed, so the quickest order will do.
        tape.sort(
            &self.unordered,
            if *reading == Reading::Answer { <[u8]>::cmp } else { written_order },
        );
        if let Some(kind) = self.kind {
            tape.branch(kind, self.content);
        }
        if let Some(variant) = self.variant {
            tape.branch(Kind::Pair, variant);
        }
        Ok(IsNull(false))
    }
}

macro_rules! lists {
    ($($kind:ident $method:ident)*) => {
        $(impl ser::$kind for Parts<'_> {
            type Ok = IsNull;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                self.add(value)
            }

            fn end(self) -> Result<IsNull> {
                self.close()
            }
        })*
    };
}

lists! {
    SerializeSeq serialize_element
    SerializeTuple serialize_element
    SerializeTupleStruct serialize_field
    SerializeTupleVariant serialize_field
}

macro_rules! structs {
    ($($kind:ident)*) => {
        $(impl ser::$kind for Parts<'_> {
            type Ok = IsNull;
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<()> {
                self.add_field(name, value)
            }

            fn end(self) -> Result<IsNull> {
                self.close()
            }
        })*
    };
}

structs!(SerializeStruct SerializeStructVariant);

impl ser::SerializeMap for Parts<'_> {
    type Ok = IsNull;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.add_key(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.add_value(value)
    }

    fn end(self) -> Result<IsNull> {
        self.close()
    }
}
