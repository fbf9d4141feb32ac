package unstale.connect;

import java.util.List;
import java.util.Objects;
import java.util.UUID;

/**
 * One inserted, updated or deleted row: what is known of each column before and after.
 *
 * @param doubtful whether the old image may hold values that Debezium invented. Postgres logs only the key
 *     of an old row unless the table has REPLICA IDENTITY FULL, and nothing in the record says which it was.
 */
record Change(String op, String connector, Table table, Row key, Row oldRow, Row newRow, boolean doubtful) {

    Object after(String column) {
        return column.equals(Placeholder.SCHEMA)
                ? table.schema()
                : ifConverted(orKey(newRow.get(column), column), column);
    }

    Object before(String column, List<String> immutable) {
        if (column.equals(Placeholder.SCHEMA)) {
            return table.schema();
        }
        Object value = oldRow.get(column);
        if (doubtful && !(value instanceof Unknown) && oldRow.mayBeInvented(column)) {
            value = Unknown.DOUBTFUL_BEFORE_IMAGE;
            // A delete's key is copied from the old image. If Postgres logged other columns, the replica
            // identity is not the key, which may then be as invented as the rest.
            if (op.equals("d") && oldRow.hasRealValueOutside(key)) {
                return value;
            }
        }
        if (value instanceof Unknown && op.equals("u") && isAmong(immutable, column)) {
            return after(column);
        }
        return ifConverted(orKey(value, column), column);
    }

    boolean mayHaveChanged(String column, List<String> immutable) {
        Object before = before(column, immutable);
        return before instanceof Unknown || !Objects.deepEquals(before, after(column));
    }

    /** Takes for unknown what Debezium sends in place of a value that it has failed to convert. */
    private Object ifConverted(Object value, String column) {
        boolean mayStandIn = switch (connector) {
            // A column of the type "name" arrives as its default, or else as empty text.
            case "postgresql" -> "".equals(value) && key.lacksDefault(column);
            // The log leaves out a UUID's final zero bytes, and Debezium puts them back at the front.
            case "mariadb" -> value instanceof UUID uuid && uuid.toString().startsWith("00");
            default -> false;
        };
        return mayStandIn ? Unknown.UNSUPPORTED_VALUE : value;
    }

    private boolean isAmong(List<String> columns, String column) {
        String name = newRow.nameOf(column);
        return name != null && columns.stream().map(newRow::nameOf).anyMatch(name::equals);
    }

    /** The key is the same before and after: Debezium reports a changed one as a delete and an insert. */
    private Object orKey(Object value, String column) {
        if (!(value instanceof Unknown)) {
            return value;
        }
        Object inKey = key.get(column);
        // The key's "ID" does not answer for a row that has an "id" of its own.
        String inRow = (op.equals("d") ? oldRow : newRow).nameOf(column);
        return inKey instanceof Unknown || inRow != null && !inRow.equals(key.nameOf(column)) ? value : inKey;
    }
}
