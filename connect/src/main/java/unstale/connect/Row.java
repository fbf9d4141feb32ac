package unstale.connect;

import java.util.Objects;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.kafka.connect.data.Field;
import org.apache.kafka.connect.data.Struct;

/**
 * A key, or one image of a row, read as plain Java values.
 *
 * @param struct null if the record lacks it
 */
record Row(Struct struct, Unavailable unavailable) {
    /** What Debezium invents for a NOT NULL column without a default, as a name would spell it. */
    private static final Pattern ZERO = Pattern.compile(
            "(0+(\\.0+)?)?|\\{}|1970-01-01(T00:00:00Z)?|00:00:00Z?|0{8}(-0{4}){3}-0{12}");

    /** The column's value, or the {@link Unknown} that says why there is none. */
    Object get(String column) {
        if (struct == null) {
            return Unknown.NO_BEFORE_IMAGE;
        }
        Field field = field(column);
        if (field == null) {
            return Unknown.MISSING_COLUMN;
        }
        // Struct.get would replace NULL with the column's default.
        Object value = struct.getWithoutDefault(field.name());
        return unavailable.is(value) ? Unknown.TOAST : LogicalTypes.decode(field.schema(), value);
    }

    /** Whether a column that {@link #get} knows holds null, a zero or its default. */
    boolean mayBeInvented(String column) {
        Object value = get(column);
        if (value == null) {
            return true;
        }
        Field field = field(column);
        String text = Spelling.of(value, false);
        boolean zero = text != null
                ? ZERO.matcher(text).matches()
                : !(value instanceof Number number) || number.doubleValue() == 0;
        Object fallback = LogicalTypes.decode(field.schema(), field.schema().defaultValue());
        return zero || Objects.deepEquals(value, fallback)
                || fallback != null && text != null && text.equals(Spelling.of(fallback, false));
    }

    /** Whether a column that {@code key} lacks holds a value that Debezium cannot have invented. */
    boolean hasRealValueOutside(Row key) {
        return fields().anyMatch(field -> isRealOutside(key, field.name()));
    }

    /**
     * Whether this old image shows that Postgres logged the whole row. {@code before.image=full} cannot
     * vouch for that: a new partition starts without its parent's REPLICA IDENTITY FULL.
     */
    boolean showsFullIdentity(Row key, boolean isDeleted) {
        // If a delete's key may be invented, the real values may be those of another index. No such index
        // has a column that allows NULL.
        boolean mayBeIndex = isDeleted && key.fields().map(Field::name)
                .anyMatch(column -> !(key.get(column) instanceof Unknown) && key.mayBeInvented(column));
        return fields().anyMatch(field ->
                (!mayBeIndex || field.schema().isOptional()) && isRealOutside(key, field.name()));
    }

    /** Whether this row has the column, and the column has no default. */
    boolean lacksDefault(String column) {
        Field field = field(column);
        return field != null && field.schema().defaultValue() == null;
    }

    /** The column's name as this row spells it, or null if it has none such. */
    String nameOf(String column) {
        Field field = field(column);
        return field == null ? null : field.name();
    }

    private boolean isRealOutside(Row key, String column) {
        return !column.equals(key.nameOf(column))
                && !(get(column) instanceof Unknown) && !mayBeInvented(column);
    }

    private Stream<Field> fields() {
        return struct == null ? Stream.empty() : struct.schema().fields().stream();
    }

    private Field field(String column) {
        if (struct == null) {
            return null;
        }
        Field exact = struct.schema().field(column);
        return exact != null
                ? exact
                : struct.schema().field(
                        Columns.find(struct.schema().fields().stream().map(Field::name).toList(), column));
    }
}
