"""Everything that edgewise knows about types. No other code asks `typing` or pydantic.

Each module imports only those before it:

    model        the normal form
    deferred     annotations that are evaluated late
    hints        annotations into the normal form
    generics     type arguments, from a class to its bases
    records      the fields of a record, and building one
    annotations  the normal form back into an annotation
    instances    the classes in a type; a record taken apart and put together
    validation   the validators of a pydantic class, field by field
    constructor  one instance of a class after another, each value validated once
    arrays       NumPy's values as plain data
    codecs       the classes that a pair of functions takes apart
    copying      copies of plain data
    mirror       converting a state again, at the cost of what changed
    mocks        the objects of `unittest.mock`
    signatures   what a callable takes and gives
    attributes   what can be read from a value
    assign       whether one type fits another
    narrow       where two types meet
    constants    the type of a given value
    values       checks at run time
    concat       joining chunks
    json_values  JSON into a value of a type
"""

from .annotations import annotation
from .assign import fits, is_vague
from .attributes import arguments, pick, take
from .codecs import ClassCodec, codec_named, codec_of, register_codec
from .concat import (
    ConcatError,
    Keys,
    Picker,
    can_concat,
    can_pick_pieces,
    concat,
    concat_picked,
    empty,
    register_concat,
)
from .constants import literals_in, of_value
from .constructor import NOTHING, Constructor, Contents, Write, is_same, own_copy
from .copying import ATOMS, copy_data, fields_of, overwrite
from .hints import parse
from .instances import Layout, descendants, is_open, is_root, is_url, mentioned, parts
from .mirror import Mirror
from .mocks import as_function, is_mock, real_attribute
from .model import (
    ANY,
    NEVER,
    NONE,
    OBJECT,
    Bindings,
    Field,
    Param,
    Type,
    class_of,
    generic,
    has_variables,
    labels,
    members,
    record,
    substitute,
    underlying,
    union,
)
from .narrow import overlaps, split
from .records import builder, defaults, fields, is_keyed, unresolved
from .signatures import Signature, shape_of, signature
from .values import checker, conversion_hint, explain

__all__ = [
    "ANY",
    "ATOMS",
    "NEVER",
    "NONE",
    "NOTHING",
    "OBJECT",
    "Bindings",
    "ClassCodec",
    "ConcatError",
    "Constructor",
    "Contents",
    "Field",
    "Keys",
    "Layout",
    "Mirror",
    "Param",
    "Picker",
    "Signature",
    "Type",
    "Write",
    "annotation",
    "arguments",
    "as_function",
    "builder",
    "can_concat",
    "can_pick_pieces",
    "checker",
    "class_of",
    "codec_named",
    "codec_of",
    "concat",
    "concat_picked",
    "conversion_hint",
    "copy_data",
    "defaults",
    "descendants",
    "empty",
    "explain",
    "fields",
    "fields_of",
    "fits",
    "generic",
    "has_variables",
    "is_keyed",
    "is_mock",
    "is_open",
    "is_root",
    "is_same",
    "is_url",
    "is_vague",
    "labels",
    "literals_in",
    "members",
    "mentioned",
    "of_value",
    "overlaps",
    "overwrite",
    "own_copy",
    "parse",
    "parts",
    "pick",
    "real_attribute",
    "record",
    "register_codec",
    "register_concat",
    "shape_of",
    "signature",
    "split",
    "substitute",
    "take",
    "underlying",
    "union",
    "unresolved",
]
