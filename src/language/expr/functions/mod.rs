//! The operators and functions that compute a value from values: one table, and a file for each family.
//!
//! A failure names types and never values, which may be a Secret's.

mod convert;
mod format;
mod lists;
mod operands;
mod operators;
mod optionals;
mod quantities;
mod strings;
mod times;
mod versions;

use self::Spelling::{Global, Method, MethodOrGlobal, Operator};
pub(crate) use self::operators::equal;
pub(super) use self::{
    convert::type_named,
    format::check_template,
    lists::{sorted_by, sorting_cost},
    operands::list,
    strings::limit,
    times::is_time_zone,
};
use super::types::Type;
use crate::model::value::Value;

/// How much text costs as much to visit as a node or an element does.
pub(super) const BYTES_PER_UNIT: usize = 32;

/// How a function is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spelling {
    /// An operator, with its precedence.
    Operator(u8),
    Method,
    Global,
    MethodOrGlobal,
}

pub(crate) struct Signature {
    pub function: Function,
    pub name: &'static str,
    /// How it is called, in backquotes, and after a colon what it gives. An operator has none.
    #[cfg(feature = "cli")]
    pub doc: &'static str,
    pub spelling: Spelling,
    /// The types that each argument may have. A method's receiver is the first.
    pub takes: &'static [&'static [Type]],
    /// How many of the last arguments may be left out.
    pub optional: usize,
    yields: Type,
    /// `None` is a failure.
    compute: fn(&[Value]) -> Option<Value>,
}

const ANY: &[Type] = &[Type::Any];
const BOOL: &[Type] = &[Type::Bool];
const NUMBER: &[Type] = &[Type::Number];
const TEXT: &[Type] = &[Type::Text];
const LIST: &[Type] = &[Type::List];
const SEQUENCE: &[Type] = &[Type::Text, Type::List];
const SIZED: &[Type] = &[Type::Text, Type::List, Type::Map];
const NUMERAL: &[Type] = &[Type::Text, Type::Number];
const SCALAR: &[Type] = &[Type::Text, Type::Number, Type::Bool, Type::Timestamp, Type::Duration];
const DATED: &[Type] = &[Type::Text, Type::Number, Type::Timestamp];
const INSTANT: &[Type] = &[Type::Timestamp];
const TIME: &[Type] = &[Type::Timestamp, Type::Duration];
const QUANTITY: &[Type] = &[Type::Quantity];
const AMOUNT: &[Type] = &[Type::Quantity, Type::Number];
const SEMVER: &[Type] = &[Type::Semver];
const RANKED: &[Type] = &[Type::Quantity, Type::Semver];

/// Each row is `Variant: name, spelling, (arguments; optional arguments) -> type = how to compute it;`.
/// The comment above it is its entry in `kubewake library` and in the manual.
macro_rules! functions {
    ($($(#[doc = $doc:literal])* $function:ident: $name:literal, $spelling:expr, ($($needed:expr),* $(; $optional:expr)?) -> $yields:ident = $compute:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Function {
            $($function),*
        }

        /// In the order of the variants.
        pub(crate) static FUNCTIONS: &[Signature] = &[$(Signature {
            function: Function::$function,
            name: $name,
            #[cfg(feature = "cli")]
            doc: concat!($($doc),*),
            spelling: $spelling,
            takes: &[$($needed,)* $($optional)?],
            optional: <[&[Type]]>::len(&[$($optional)?]),
            yields: Type::$yields,
            compute: $compute,
        }),*];
    };
}

functions! {
    Equal: "==", Operator(3), (ANY, ANY) -> Bool = |args| Some(Value::Bool(equal(&args[0], &args[1])));
    NotEqual: "!=", Operator(3), (ANY, ANY) -> Bool = |args| Some(Value::Bool(!equal(&args[0], &args[1])));
    Less: "<", Operator(3), (ANY, ANY) -> Bool = |args| operators::ordered(args, |order| order.is_lt());
    LessOrEqual: "<=", Operator(3), (ANY, ANY) -> Bool = |args| operators::ordered(args, |order| order.is_le());
    Greater: ">", Operator(3), (ANY, ANY) -> Bool = |args| operators::ordered(args, |order| order.is_gt());
    GreaterOrEqual: ">=", Operator(3), (ANY, ANY) -> Bool = |args| operators::ordered(args, |order| order.is_ge());
    In: "in", Operator(3), (ANY, ANY) -> Bool = operators::is_in;
    Add: "+", Operator(4), (ANY, ANY) -> Any = |args| operators::add(&args[0], &args[1]);
    Subtract: "-", Operator(4), (NUMBER, NUMBER) -> Number = |args| operators::subtract(&args[0], &args[1]);
    Multiply: "*", Operator(5), (NUMBER, NUMBER) -> Number = operators::multiply;
    Divide: "/", Operator(5), (NUMBER, NUMBER) -> Number = operators::divide;
    Remainder: "%", Operator(5), (NUMBER, NUMBER) -> Number = operators::remainder;
    Negate: "-", Operator(6), (NUMBER) -> Number = operators::negate;
    /// `size(x)`: The characters of a text, or the elements of a list or map.
    Size: "size", MethodOrGlobal, (SIZED) -> Number = operators::size;

    /// `string(x)`: A number, a boolean or a time as text.
    String: "string", Global, (SCALAR) -> Text = |args| convert::string(&args[0]);
    /// `int(x)`: Text or a double as an integer, or an instant as seconds since 1970.
    Int: "int", Global, (DATED) -> Number = convert::int;
    /// `double(x)`: Text or an integer as a double.
    Double: "double", Global, (NUMERAL) -> Number = convert::double;
    /// `bool(x)`: Text such as true as a boolean.
    Bool: "bool", Global, (&[Type::Text, Type::Bool]) -> Bool = convert::bool;
    /// `dyn(x)`: The value itself.
    Dyn: "dyn", Global, (ANY) -> Any = convert::identity;
    /// `type(x)`: The value's type, to compare with string, int, list and the like.
    Type: "type", Global, (ANY) -> Type = convert::type_of;

    /// `text.startsWith(prefix)`: The text starts with the prefix.
    StartsWith: "startsWith", Method, (TEXT, TEXT) -> Bool = strings::starts_with;
    /// `text.endsWith(suffix)`: The text ends with the suffix.
    EndsWith: "endsWith", Method, (TEXT, TEXT) -> Bool = strings::ends_with;
    /// `text.contains(part)`: The text holds the part.
    Contains: "contains", Method, (TEXT, TEXT) -> Bool = strings::contains;
    /// `text.lowerAscii()`: The text with A to Z in lower case.
    LowerAscii: "lowerAscii", Method, (TEXT) -> Text = strings::lower_ascii;
    /// `text.upperAscii()`: The text with a to z in upper case.
    UpperAscii: "upperAscii", Method, (TEXT) -> Text = strings::upper_ascii;
    /// `text.trim()`: The text without white space at its ends.
    Trim: "trim", Method, (TEXT) -> Text = strings::trim;
    /// `text.split(separator, limit?)`: The list of the text's parts.
    Split: "split", Method, (TEXT, TEXT; NUMBER) -> List = strings::split;
    /// `list.join(separator?)`: The texts in the list as one.
    Join: "join", Method, (LIST; TEXT) -> Text = strings::join;
    /// `text.replace(from, to, limit?)`: The text with every occurrence replaced, or the first few.
    Replace: "replace", Method, (TEXT, TEXT, TEXT; NUMBER) -> Text = strings::replace;
    /// `text.charAt(index)`: The character there, counting from 0.
    CharAt: "charAt", Method, (TEXT, NUMBER) -> Text = strings::char_at;
    /// `text.substring(from, to?)`: The characters from one position up to another.
    Substring: "substring", Method, (TEXT, NUMBER; NUMBER) -> Text = strings::substring;
    /// `strings.quote(text)`: The text as a string literal.
    Quote: "strings.quote", Global, (TEXT) -> Text = strings::quote;
    /// `text.format(list)`: The text with its %s, %d, %b, %o, %x and %X filled from the list.
    Format: "format", Method, (TEXT, LIST) -> Text = format::format;
    /// `labelValue(text)`: The text, or if that is no valid label value, the hash that Cluster API writes for it.
    LabelValue: "labelValue", Global, (TEXT) -> Text = strings::label_value;

    /// `list.indexOf(x)`: The position of the first such element, or of a part of a text; -1 if there is none.
    IndexOf: "indexOf", Method, (SEQUENCE, ANY; NUMBER) -> Number = lists::index_of;
    /// `list.lastIndexOf(x)`: The position of the last such element, or of a part of a text; -1 if there is none.
    LastIndexOf: "lastIndexOf", Method, (SEQUENCE, ANY; NUMBER) -> Number = lists::last_index_of;
    /// `list.reverse()`: The elements, or a text's characters, from last to first.
    Reverse: "reverse", Method, (SEQUENCE) -> Any = lists::reverse;
    /// `list.flatten(depth?)`: The list with each list in it replaced by its elements.
    Flatten: "flatten", Method, (LIST; NUMBER) -> List = lists::flatten;
    /// `list.slice(from, to)`: The elements from one index up to another.
    Slice: "slice", Method, (LIST, NUMBER, NUMBER) -> List = lists::slice;
    /// `list.distinct()`: The elements without repeats.
    Distinct: "distinct", Method, (LIST) -> List = lists::distinct;
    /// `list.sort()`: The elements in order.
    Sort: "sort", Method, (LIST) -> List = lists::sort;
    /// `list.isSorted()`: The elements are in order.
    IsSorted: "isSorted", Method, (LIST) -> Bool = lists::is_sorted;
    /// `list.min()`: The least element, or absent.
    Min: "min", Method, (LIST) -> Any = lists::min;
    /// `list.max()`: The greatest element, or absent.
    Max: "max", Method, (LIST) -> Any = lists::max;
    /// `list.sum()`: The sum of the elements.
    Sum: "sum", Method, (LIST) -> Any = lists::sum;
    /// `lists.range(n)`: The integers from 0 up to n.
    Range: "lists.range", Global, (NUMBER) -> List = lists::range;
    /// `sets.contains(list, part)`: The list has every element of the part.
    SetsContains: "sets.contains", Global, (LIST, LIST) -> Bool = lists::sets_contains;
    /// `sets.equivalent(a, b)`: The lists have the same elements, in whatever order.
    SetsEquivalent: "sets.equivalent", Global, (LIST, LIST) -> Bool = lists::sets_equivalent;
    /// `sets.intersects(a, b)`: The lists share an element.
    SetsIntersects: "sets.intersects", Global, (LIST, LIST) -> Bool = lists::sets_intersects;

    /// `optional.of(x)`: An optional that holds x. Others come from a.?b and a[?key].
    OptionalOf: "optional.of", Global, (ANY) -> Any = convert::identity;
    /// `optional.ofNonZeroValue(x)`: An optional that holds x, unless that is zero or empty.
    OptionalOfNonZero: "optional.ofNonZeroValue", Global, (ANY) -> Any = optionals::of_non_zero;
    /// `optional.none()`: An optional with no value.
    OptionalNone: "optional.none", Global, () -> Any = |_| Some(Value::Absent);
    /// `list.last()`: The last element, as an optional.
    Last: "last", Method, (LIST) -> Any = optionals::last;
    /// `a.?b.hasValue()`: The optional has a value.
    HasValue: "hasValue", Method, (ANY) -> Bool = |args| Some(Value::Bool(optionals::has_value(&args[0])));
    /// `a.?b.value()`: The optional's value, or absent.
    Value: "value", Method, (ANY) -> Any = convert::identity;
    /// `optional.unwrap(list)`: The values of the optionals in the list that have one.
    Unwrap: "optional.unwrap", Global, (ANY) -> Any = optionals::unwrap;
    EqualOptionals: "==", Operator(3), (ANY, ANY) -> Bool = |args| Some(Value::Bool(optionals::equal(args)));
    UnequalOptionals: "!=", Operator(3), (ANY, ANY) -> Bool = |args| Some(Value::Bool(!optionals::equal(args)));

    /// `timestamp(text)`: The instant that RFC 3339 text or a count of seconds stands for; absent for absent.
    Timestamp: "timestamp", Global, (DATED) -> Timestamp = times::timestamp;
    /// `duration(text)`: The length of time that text such as 1h30m stands for; zero for absent.
    Duration: "duration", Global, (&[Type::Text, Type::Duration]) -> Duration = times::duration;
    /// `passed(time)`: True from that instant on, and false if it is absent. Only a wait has it.
    Passed: "passed", Global, (INSTANT) -> Bool = |_| None; // The evaluator answers it, from its clock.
    /// `time.getFullYear(zone?)`: The year, in UTC or in a zone such as Europe/Paris or +01:00.
    FullYear: "getFullYear", Method, (INSTANT; TEXT) -> Number = |args| times::part(args, |at| at.year().into());
    /// `time.getMonth(zone?)`: The month, from 0.
    Month: "getMonth", Method, (INSTANT; TEXT) -> Number = |args| times::part(args, |at| (at.month() - 1).into());
    /// `time.getDate(zone?)`: The day of the month, from 1.
    Date: "getDate", Method, (INSTANT; TEXT) -> Number = |args| times::part(args, |at| at.day().into());
    /// `time.getDayOfMonth(zone?)`: The day of the month, from 0.
    DayOfMonth: "getDayOfMonth", Method, (INSTANT; TEXT) -> Number = times::day_of_month;
    /// `time.getDayOfWeek(zone?)`: The day of the week, from 0 for Sunday.
    DayOfWeek: "getDayOfWeek", Method, (INSTANT; TEXT) -> Number = times::day_of_week;
    /// `time.getDayOfYear(zone?)`: The day of the year, from 0.
    DayOfYear: "getDayOfYear", Method, (INSTANT; TEXT) -> Number = times::day_of_year;
    /// `time.getHours(zone?)`: An instant's hour, or a duration in whole hours.
    Hours: "getHours", Method, (TIME; TEXT) -> Number = times::hours;
    /// `time.getMinutes(zone?)`: An instant's minute, or a duration in whole minutes.
    Minutes: "getMinutes", Method, (TIME; TEXT) -> Number = times::minutes;
    /// `time.getSeconds(zone?)`: An instant's second, or a duration in whole seconds.
    Seconds: "getSeconds", Method, (TIME; TEXT) -> Number = times::seconds;
    /// `time.getMilliseconds(zone?)`: An instant's millisecond, or a duration in whole milliseconds.
    Milliseconds: "getMilliseconds", Method, (TIME; TEXT) -> Number = times::milliseconds;

    /// `quantity(text)`: The amount that text such as 1.5Gi stands for; absent for absent.
    Quantity: "quantity", Global, (NUMERAL) -> Quantity = quantities::parse;
    /// `isQuantity(text)`: The text is a quantity.
    IsQuantity: "isQuantity", Global, (NUMERAL) -> Bool = quantities::is_quantity;
    /// `amount.sign()`: -1, 0 or 1.
    Sign: "sign", MethodOrGlobal, (QUANTITY) -> Number = quantities::sign;
    /// `amount.isInteger()`: The API server takes the quantity for an integer.
    IsInteger: "isInteger", Method, (QUANTITY) -> Bool = quantities::is_integer;
    /// `amount.asInteger()`: The quantity as an integer.
    AsInteger: "asInteger", Method, (QUANTITY) -> Number = quantities::as_integer;
    /// `amount.asApproximateFloat()`: The quantity as a double.
    AsFloat: "asApproximateFloat", Method, (QUANTITY) -> Number = quantities::as_float;
    /// `amount.add(other)`: The sum of two quantities.
    AddQuantity: "add", Method, (QUANTITY, AMOUNT) -> Quantity = quantities::add;
    /// `amount.sub(other)`: The difference of two quantities.
    SubtractQuantity: "sub", Method, (QUANTITY, AMOUNT) -> Quantity = quantities::subtract;
    /// `semver(text, normalize?)`: The version that the text stands for. With true, v1.33 is read as 1.33.0.
    Semver: "semver", Global, (TEXT; BOOL) -> Semver = versions::parse;
    /// `isSemver(text, normalize?)`: The text is a semantic version.
    IsSemver: "isSemver", Global, (TEXT; BOOL) -> Bool = versions::is_semver;
    /// `version.major()`: The version's first number.
    Major: "major", Method, (SEMVER) -> Number = |args| versions::part(args, |version| version.major);
    /// `version.minor()`: The version's second number.
    Minor: "minor", Method, (SEMVER) -> Number = |args| versions::part(args, |version| version.minor);
    /// `version.patch()`: The version's third number.
    Patch: "patch", Method, (SEMVER) -> Number = |args| versions::part(args, |version| version.patch);
    /// `amount.compareTo(other)`: -1, 0 or 1, as the quantity or version is lower than the other, equal or higher.
    CompareTo: "compareTo", Method, (RANKED, RANKED) -> Number = operators::compare_to;
    /// `amount.isLessThan(other)`: The quantity or version is lower than the other.
    IsLessThan: "isLessThan", Method, (RANKED, RANKED) -> Bool = |args| Function::Less.compute(args);
    /// `amount.isGreaterThan(other)`: The quantity or version is higher than the other.
    IsGreaterThan: "isGreaterThan", Method, (RANKED, RANKED) -> Bool = |args| Function::Greater.compute(args);
}

/// The most arguments that a function takes.
pub(super) const MAX_ARGUMENTS: usize = 4;

impl Function {
    pub(super) fn signature(self) -> &'static Signature {
        &FUNCTIONS[self as usize]
    }

    /// The types that its argument at `position` may have, if times are left aside for the operators.
    #[cfg(feature = "cli")]
    pub fn takes(self, position: usize) -> &'static [Type] {
        self.signature().takes[position]
    }

    pub fn is_comparison(self) -> bool {
        matches!(
            self,
            Self::Equal | Self::NotEqual | Self::Less | Self::LessOrEqual | Self::Greater | Self::GreaterOrEqual
        )
    }

    pub(super) fn is_conversion(self) -> bool {
        matches!(
            self,
            Self::String
                | Self::Int
                | Self::Double
                | Self::Bool
                | Self::Timestamp
                | Self::Duration
                | Self::Quantity
                | Self::Semver
        )
    }

    /// Whether it gives its argument as it is.
    pub fn is_identity(self) -> bool {
        matches!(self, Self::Dyn | Self::OptionalOf | Self::Value)
    }

    /// Its type, from those of its first two arguments.
    pub fn yields(self, first: Type, second: Type) -> Type {
        match self {
            Self::Add | Self::Subtract if first.is_time() || second.is_time() => match (self, first, second) {
                (Self::Add, Type::Timestamp, _) | (Self::Add, _, Type::Timestamp) => Type::Timestamp,
                (Self::Subtract, Type::Timestamp, Type::Duration) => Type::Timestamp,
                (Self::Subtract, Type::Duration, _) | (Self::Subtract, _, Type::Timestamp) => Type::Duration,
                (_, Type::Duration, Type::Duration) => Type::Duration,
                _ => Type::Any,
            },
            Self::Negate if first == Type::Duration => first,
            Self::Add | Self::Reverse | Self::Unwrap => first,
            _ => self.signature().yields,
        }
    }

    /// Whether it goes through all of `argument`. If not, it must cost the same whatever the projection kept there.
    pub(super) fn visits(self, argument: &Value) -> bool {
        match self {
            Self::Size => !matches!(argument, Value::List(_) | Value::Map(_)),
            Self::In => !matches!(argument, Value::Map(_)),
            Self::Type | Self::HasValue => false,
            _ => !self.is_identity(),
        }
    }

    /// The work that it does beyond visiting its arguments once.
    pub fn cost(self, args: &[Value]) -> usize {
        let text = |position: usize| args.get(position).map_or("", Value::as_str);
        match self {
            Self::Replace => text(0).matches(text(1)).count().saturating_mul(text(2).len()) / BYTES_PER_UNIT,
            Self::Split => text(0).matches(text(1)).count(),
            Self::Join => args[0].items().len().saturating_mul(text(1).len()) / BYTES_PER_UNIT,
            // These work through their text in steps of a byte or two.
            Self::Duration | Self::Format | Self::Quote | Self::Reverse | Self::Semver | Self::IsSemver => {
                text(0).len() / 2
            }
            Self::Sort => sorting_cost(args[0].items()),
            Self::Range => operands::integer(&args[0]).map_or(0, |count| usize::try_from(count).unwrap_or(0)),
            _ if args.len() == 2 && self.takes_time_zone() => times::COST_OF_A_TIME_ZONE,
            _ => 0,
        }
    }

    pub(super) fn takes_time_zone(self) -> bool {
        matches!(self.signature().takes, [[Type::Timestamp, ..], _])
    }

    fn compute(self, args: &[Value]) -> Option<Value> {
        (self.signature().compute)(args)
    }

    pub fn apply(self, args: &[Value]) -> Result<Value, String> {
        self.compute(args).ok_or_else(|| self.failure(args))
    }

    #[cold]
    fn failure(self, args: &[Value]) -> String {
        let Signature { name, takes, .. } = self.signature();
        let fits = |(arg, takes): (&Value, &&[Type])| takes.iter().any(|wanted| wanted.may_be(Type::of(arg)));
        let cause = match (self, args) {
            (Self::Timestamp, [Value::Int(_)])
            | (Self::Add | Self::Subtract, [Value::Timestamp(_) | Value::Duration(_), Value::Duration(_)])
            | (Self::Add, [Value::Duration(_), Value::Timestamp(_)])
            | (Self::Subtract, [Value::Timestamp(_), Value::Timestamp(_)]) => Some("gives a time that is out of range"),
            (
                Self::Add | Self::Subtract | Self::Multiply | Self::Divide | Self::Remainder,
                [Value::Int(_) | Value::Absent, Value::Int(_) | Value::Absent],
            )
            | (Self::Negate, [Value::Int(_)]) => Some("overflows or divides by zero"),
            _ => self.demand().filter(|_| args.iter().zip(*takes).all(fits)),
        };
        let types = || args.iter().map(Value::type_name).collect::<Vec<_>>().join(" and ");
        cause.map_or_else(|| format!("`{name}` does not take {}", types()), |cause| format!("`{name}` {cause}"))
    }

    /// What it asks of arguments that have the right types.
    fn demand(self) -> Option<&'static str> {
        Some(match self {
            Self::Int | Self::AsInteger => "takes a whole number of 64 bits",
            Self::Double => "takes a number such as 1.5 or 2e-3",
            Self::Bool => "takes true, True, TRUE, t, T or 1, or the like for false",
            Self::Timestamp => "takes a time such as 2030-01-31T12:00:00Z",
            Self::Duration => "takes a length such as 90s or 1h30m, in h, m, s, ms, us or ns, of at most 292 years",
            Self::Quantity => "takes an amount such as 500m, 1.5Gi or 2e3, of at most 28 digits",
            Self::AddQuantity | Self::SubtractQuantity => "takes a quantity or an integer, and gives at most 28 digits",
            Self::Semver => "takes a version such as 1.2.3, of at most 256 bytes; `semver(text, true)` also takes v1.2",
            Self::CharAt | Self::Substring | Self::Slice => "takes positions from 0 to the size, in order",
            Self::IndexOf | Self::LastIndexOf => "looks for a string in a string from a position, or in a whole list",
            Self::Flatten => "takes a depth of 0 or more",
            Self::Join => "takes a list of strings",
            Self::Format => "takes a fitting value for each of %s, %d, %b, %o, %x and %X, and no list or map",
            Self::Sort | Self::IsSorted | Self::Min | Self::Max => "takes elements of one type that has an order",
            Self::Sum => "takes numbers or durations, whose sum must not overflow",
            _ if self.takes_time_zone() => "takes a time zone such as Europe/Paris or +01:00, and only for a timestamp",
            _ => return None,
        })
    }
}
