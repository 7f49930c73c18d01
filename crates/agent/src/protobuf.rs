//! Protocol Buffers messages, declared by hand so that a build needs no `protoc`.

/// Declares messages. Each field has its number, its kind as prost calls it, its name and its type.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $number:literal ($($kind:tt)*) $field:ident: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, prost::Message)]
        pub struct $name {
            $($(#[$note])* #[prost($($kind)*, tag = $number)] pub $field: $type,)*
        }
    )*};
}
pub(crate) use messages;
