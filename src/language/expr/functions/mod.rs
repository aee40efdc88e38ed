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
macro_rules! functions {
    ($($function:ident: $name:literal, $spelling:expr, ($($needed:expr),* $(; $optional:expr)?) -> $yields:ident = $compute:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Function {
            $($function),*
        }

        /// In the order of the variants.
        pub(crate) static FUNCTIONS: &[Signature] = &[$(Signature {
            function: Function::$function,
            name: $name,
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
    Size: "size", MethodOrGlobal, (SIZED) -> Number = operators::size;

    String: "string", Global, (SCALAR) -> Text = |args| convert::string(&args[0]);
    Int: "int", Global, (DATED) -> Number = convert::int;
    Double: "double", Global, (NUMERAL) -> Number = convert::double;
    Bool: "bool", Global, (&[Type::Text, Type::Bool]) -> Bool = convert::bool;
    Dyn: "dyn", Global, (ANY) -> Any = convert::identity;
    Type: "type", Global, (ANY) -> Type = convert::type_of;

    StartsWith: "startsWith", Method, (TEXT, TEXT) -> Bool = strings::starts_with;
    EndsWith: "endsWith", Method, (TEXT, TEXT) -> Bool = strings::ends_with;
    Contains: "contains", Method, (TEXT, TEXT) -> Bool = strings::contains;
    LowerAscii: "lowerAscii", Method, (TEXT) -> Text = strings::lower_ascii;
    UpperAscii: "upperAscii", Method, (TEXT) -> Text = strings::upper_ascii;
    Trim: "trim", Method, (TEXT) -> Text = strings::trim;
    Split: "split", Method, (TEXT, TEXT; NUMBER) -> List = strings::split;
    Join: "join", Method, (LIST; TEXT) -> Text = strings::join;
    Replace: "replace", Method, (TEXT, TEXT, TEXT; NUMBER) -> Text = strings::replace;
    CharAt: "charAt", Method, (TEXT, NUMBER) -> Text = strings::char_at;
    Substring: "substring", Method, (TEXT, NUMBER; NUMBER) -> Text = strings::substring;
    Quote: "strings.quote", Global, (TEXT) -> Text = strings::quote;
    Format: "format", Method, (TEXT, LIST) -> Text = format::format;
    LabelValue: "labelValue", Global, (TEXT) -> Text = strings::label_value;

    IndexOf: "indexOf", Method, (SEQUENCE, ANY; NUMBER) -> Number = lists::index_of;
    LastIndexOf: "lastIndexOf", Method, (SEQUENCE, ANY; NUMBER) -> Number = lists::last_index_of;
    Reverse: "reverse", Method, (SEQUENCE) -> Any = lists::reverse;
    Flatten: "flatten", Method, (LIST; NUMBER) -> List = lists::flatten;
    Slice: "slice", Method, (LIST, NUMBER, NUMBER) -> List = lists::slice;
    Distinct: "distinct", Method, (LIST) -> List = lists::distinct;
    Sort: "sort", Method, (LIST) -> List = lists::sort;
    IsSorted: "isSorted", Method, (LIST) -> Bool = lists::is_sorted;
    Min: "min", Method, (LIST) -> Any = lists::min;
    Max: "max", Method, (LIST) -> Any = lists::max;
    Sum: "sum", Method, (LIST) -> Any = lists::sum;
    Range: "lists.range", Global, (NUMBER) -> List = lists::range;
    SetsContains: "sets.contains", Global, (LIST, LIST) -> Bool = lists::sets_contains;
    SetsEquivalent: "sets.equivalent", Global, (LIST, LIST) -> Bool = lists::sets_equivalent;
    SetsIntersects: "sets.intersects", Global, (LIST, LIST) -> Bool = lists::sets_intersects;

    OptionalOf: "optional.of", Global, (ANY) -> Any = convert::identity;
    OptionalOfNonZero: "optional.ofNonZeroValue", Global, (ANY) -> Any = optionals::of_non_zero;
    OptionalNone: "optional.none", Global, () -> Any = |_| Some(Value::Absent);
    Last: "last", Method, (LIST) -> Any = optionals::last;
    HasValue: "hasValue", Method, (ANY) -> Bool = |args| Some(Value::Bool(optionals::has_value(&args[0])));
    Value: "value", Method, (ANY) -> Any = convert::identity;
    Unwrap: "optional.unwrap", Global, (ANY) -> Any = optionals::unwrap;
    EqualOptionals: "==", Operator(3), (ANY, ANY) -> Bool = |args| Some(Value::Bool(optionals::equal(args)));
    UnequalOptionals: "!=", Operator(3), (ANY, ANY) -> Bool = |args| Some(Value::Bool(!optionals::equal(args)));

    Timestamp: "timestamp", Global, (DATED) -> Timestamp = times::timestamp;
    Duration: "duration", Global, (&[Type::Text, Type::Duration]) -> Duration = times::duration;
    // The evaluator answers this one, from its clock.
    Passed: "passed", Global, (INSTANT) -> Bool = |_| None;
    FullYear: "getFullYear", Method, (INSTANT; TEXT) -> Number = |args| times::part(args, |at| at.year().into());
    Month: "getMonth", Method, (INSTANT; TEXT) -> Number = |args| times::part(args, |at| (at.month() - 1).into());
    Date: "getDate", Method, (INSTANT; TEXT) -> Number = |args| times::part(args, |at| at.day().into());
    DayOfMonth: "getDayOfMonth", Method, (INSTANT; TEXT) -> Number = times::day_of_month;
    DayOfWeek: "getDayOfWeek", Method, (INSTANT; TEXT) -> Number = times::day_of_week;
    DayOfYear: "getDayOfYear", Method, (INSTANT; TEXT) -> Number = times::day_of_year;
    Hours: "getHours", Method, (TIME; TEXT) -> Number = times::hours;
    Minutes: "getMinutes", Method, (TIME; TEXT) -> Number = times::minutes;
    Seconds: "getSeconds", Method, (TIME; TEXT) -> Number = times::seconds;
    Milliseconds: "getMilliseconds", Method, (TIME; TEXT) -> Number = times::milliseconds;

    Quantity: "quantity", Global, (NUMERAL) -> Quantity = quantities::parse;
    IsQuantity: "isQuantity", Global, (NUMERAL) -> Bool = quantities::is_quantity;
    Sign: "sign", MethodOrGlobal, (QUANTITY) -> Number = quantities::sign;
    IsInteger: "isInteger", Method, (QUANTITY) -> Bool = quantities::is_integer;
    AsInteger: "asInteger", Method, (QUANTITY) -> Number = quantities::as_integer;
    AsFloat: "asApproximateFloat", Method, (QUANTITY) -> Number = quantities::as_float;
    AddQuantity: "add", Method, (QUANTITY, AMOUNT) -> Quantity = quantities::add;
    SubtractQuantity: "sub", Method, (QUANTITY, AMOUNT) -> Quantity = quantities::subtract;
    Semver: "semver", Global, (TEXT; BOOL) -> Semver = versions::parse;
    IsSemver: "isSemver", Global, (TEXT; BOOL) -> Bool = versions::is_semver;
    Major: "major", Method, (SEMVER) -> Number = |args| versions::part(args, |version| version.major);
    Minor: "minor", Method, (SEMVER) -> Number = |args| versions::part(args, |version| version.minor);
    Patch: "patch", Method, (SEMVER) -> Number = |args| versions::part(args, |version| version.patch);
    CompareTo: "compareTo", Method, (RANKED, RANKED) -> Number = operators::compare_to;
    IsLessThan: "isLessThan", Method, (RANKED, RANKED) -> Bool = |args| Function::Less.compute(args);
    IsGreaterThan: "isGreaterThan", Method, (RANKED, RANKED) -> Bool = |args| Function::Greater.compute(args);
}

/// The most arguments that a function takes.
pub(super) const MAX_ARGUMENTS: usize = 4;

impl Function {
    pub(super) fn signature(self) -> &'static Signature {
        &FUNCTIONS[self as usize]
    }

    /// The types that its argument at `position` may have, if times are left aside for the operators.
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
