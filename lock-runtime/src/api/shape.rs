//! A value as bytes that depend on what it says, and not on the order of a map or the width of a
//! number. Stored fingerprints are hashes of them, so they must never change.

use serde::ser::{self, Serialize};
use serde_json::{Error, Result};

#[derive(Default)]
pub(super) struct Shape {
    pub bytes: Vec<u8>,
    /// JSON would write it as `null`.
    is_null: bool,
    /// JSON would write a part of it as `null` that is not nothing.
    pub hides_in_null: bool,
}

impl Shape {
    pub fn of(value: &(impl Serialize + ?Sized)) -> Result<Self> {
        value.serialize(Shaper)
    }

    fn leaf(kind: u8, content: impl AsRef<[u8]>) -> Self {
        let content = content.as_ref();
        let bytes = [&[kind][..], &(content.len() as u64).to_be_bytes(), content].concat();
        Self { bytes, ..Self::default() }
    }

    fn text(text: &str) -> Self {
        Self::leaf(b's', text)
    }

    fn branch(kind: u8, parts: impl IntoIterator<Item = Self>) -> Self {
        let (mut content, mut hides_in_null) = (Vec::new(), false);
        for part in parts {
            content.extend(part.bytes);
            hides_in_null |= part.hides_in_null;
        }
        Self { hides_in_null, ..Self::leaf(kind, content) }
    }

    fn pair(name: Self, value: Self) -> Self {
        Self::branch(b'p', [name, value])
    }
}

struct Shaper;

macro_rules! integers {
    ($($method:ident $number:ty)*) => {
        $(fn $method(self, number: $number) -> Result<Shape> {
            Ok(Shape::leaf(b'i', itoa::Buffer::new().format(number)))
        })*
    };
}

impl ser::Serializer for Shaper {
    type Ok = Shape;
    type Error = Error;
    type SerializeSeq = Parts;
    type SerializeTuple = Parts;
    type SerializeTupleStruct = Parts;
    type SerializeTupleVariant = Parts;
    type SerializeMap = Parts;
    type SerializeStruct = Parts;
    type SerializeStructVariant = Parts;

    integers! {
        serialize_i8 i8 serialize_i16 i16 serialize_i32 i32 serialize_i64 i64 serialize_i128 i128
        serialize_u8 u8 serialize_u16 u16 serialize_u32 u32 serialize_u64 u64 serialize_u128 u128
    }

    fn serialize_bool(self, value: bool) -> Result<Shape> {
        Ok(Shape::leaf(b'b', [value.into()]))
    }

    fn serialize_f32(self, number: f32) -> Result<Shape> {
        self.serialize_f64(number.into())
    }

    fn serialize_f64(self, number: f64) -> Result<Shape> {
        let (is_null, bits) =
            (!number.is_finite(), if number.is_nan() { u64::MAX } else { number.to_bits() });
        Ok(Shape { is_null, hides_in_null: is_null, ..Shape::leaf(b'f', bits.to_be_bytes()) })
    }

    fn serialize_char(self, letter: char) -> Result<Shape> {
        Ok(Shape::text(letter.encode_utf8(&mut [0; 4])))
    }

    fn serialize_str(self, text: &str) -> Result<Shape> {
        Ok(Shape::text(text))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result<Shape> {
        Ok(Shape::leaf(b'y', bytes))
    }

    fn serialize_none(self) -> Result<Shape> {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<Shape> {
        Ok(match Shape::of(value)? {
            null if null.is_null => {
                Shape { is_null: true, hides_in_null: true, ..Shape::branch(b'o', [null]) }
            }
            shape => shape,
        })
    }

    fn serialize_unit(self) -> Result<Shape> {
        Ok(Shape { is_null: true, ..Shape::leaf(b'n', []) })
    }

    fn serialize_unit_struct(self, _: &str) -> Result<Shape> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result<Shape> {
        Ok(Shape::text(variant))
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result<Shape> {
        Shape::of(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result<Shape> {
        Ok(Shape::pair(Shape::text(variant), Shape::of(value)?))
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Parts> {
        Ok(Parts::default())
    }

    fn serialize_tuple(self, _: usize) -> Result<Parts> {
        Ok(Parts::default())
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Parts> {
        Ok(Parts::default())
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Parts> {
        Ok(Parts { variant: Some(Shape::text(variant)), ..Parts::default() })
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Parts> {
        Ok(Parts::default())
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Parts> {
        Ok(Parts::default())
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Parts> {
        self.serialize_tuple_variant(name, index, variant, length)
    }
}

#[derive(Default)]
struct Parts {
    variant: Option<Shape>,
    parts: Vec<Shape>,
}

impl Parts {
    fn add(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        self.parts.push(Shape::of(value)?);
        Ok(())
    }

    /// Pairs a value with the part that was added last.
    fn add_value(&mut self, value: &(impl Serialize + ?Sized)) -> Result<()> {
        let entry = Shape::pair(self.parts.pop().unwrap_or_default(), Shape::of(value)?);
        self.parts.push(entry);
        Ok(())
    }

    fn add_field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> Result<()> {
        self.add(name).and_then(|()| self.add_value(value))
    }

    fn into_shape(self, kind: u8) -> Result<Shape> {
        let shape = Shape::branch(kind, self.parts);
        Ok(match self.variant {
            Some(variant) => Shape::pair(variant, shape),
            None => shape,
        })
    }

    fn into_map(mut self) -> Result<Shape> {
        self.parts.sort_by(|a, b| a.bytes.cmp(&b.bytes));
        self.into_shape(b'm')
    }
}

macro_rules! lists {
    ($($kind:ident $method:ident)*) => {
        $(impl ser::$kind for Parts {
            type Ok = Shape;
            type Error = Error;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
                self.add(value)
            }

            fn end(self) -> Result<Shape> {
                self.into_shape(b'l')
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
        $(impl ser::$kind for Parts {
            type Ok = Shape;
            type Error = Error;

            fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<()> {
                self.add_field(name, value)
            }

            fn end(self) -> Result<Shape> {
                self.into_map()
            }
        })*
    };
}

structs!(SerializeStruct SerializeStructVariant);

impl ser::SerializeMap for Parts {
    type Ok = Shape;
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.add(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.add_value(value)
    }

    fn end(self) -> Result<Shape> {
        self.into_map()
    }
}
