package unstale.connect;

import java.util.Locale;

/** Why something is not known exactly. It stands in for a value, and is an event's {@code widened}. */
enum Unknown {
    NO_BEFORE_IMAGE,
    DOUBTFUL_BEFORE_IMAGE,
    TOAST,
    MISSING_COLUMN,
    FLOAT,
    UNSUPPORTED_VALUE,
    TOO_LONG,
    LARGE_TRANSACTION,
    TRUNCATE,
    SNAPSHOT,
    DDL,
    UNKNOWN_RECORD;

    String reason() {
        return name().toLowerCase(Locale.ROOT).replace('_', '-');
    }
}
