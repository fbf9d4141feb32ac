package unstale.connect;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HexFormat;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import java.util.UUID;
import java.util.function.Function;
import java.util.function.LongSupplier;
import java.util.regex.Pattern;

/**
 * Which names a change to one table invalidates.
 *
 * @param bulk how many rows of one transaction are named one by one, or 0 for all
 */
record Rule(
        String table,
        List<Template> tags,
        List<Template> keys,
        List<Template> patterns,
        Set<String> ops,
        List<String> columns,
        List<String> immutable,
        Epochs epochs,
        Outbox outbox,
        int bulk) {

    /**
     * The rules for {@code table}. A rule that matches only by ignoring case gives way to one that spells
     * the same name exactly, since the database then has two tables.
     */
    static List<Rule> matching(List<Rule> rules, Table table) {
        List<Rule> alike = rules.stream().filter(rule -> table.isCalled(rule.table)).toList();
        List<String> exact = alike.stream().map(Rule::table).filter(table.spellings()::contains).toList();
        return alike.stream()
                .filter(rule -> exact.contains(rule.table)
                        || exact.stream().noneMatch(rule.table::equalsIgnoreCase))
                .toList();
    }

    /** Whether the rule is for a table of this name, in whichever schema. */
    boolean endsIn(String name) {
        return ("." + table).toLowerCase(Locale.ROOT).endsWith("." + name.toLowerCase(Locale.ROOT));
    }

    /** Whether the table's name is a word of the statement, in whichever schema and role. */
    boolean isNamedIn(String statement) {
        String name = Pattern.quote(table.substring(table.lastIndexOf('.') + 1));
        return Pattern.compile("(?iU)(?<!\\w)" + name + "(?!\\w)").matcher(statement).find();
    }

    /**
     * Changes with what the rule does, not with its name or the order of its lists. It must be the same in
     * every release, or an upgrade would invalidate everything.
     */
    String fingerprint(boolean fullBeforeImage) {
        StringBuilder text = new StringBuilder(table).append('\n').append(fullBeforeImage);
        List<Collection<?>> lists = new ArrayList<>(List.of(tags, keys, patterns, ops, columns, immutable));
        if (!epochs.version().isEmpty() || !outbox.column().isEmpty()) {
            lists.addAll(List.of(epochs.templates(), List.of(epochs.version()),
                    List.of(outbox.column()), outbox.prefixes()));
        }
        for (Collection<?> list : lists) {
            text.append('\n');
            list.stream().map(Object::toString).sorted().forEach(item -> text.append('\0').append(item));
        }
        UUID digest = UUID.nameUUIDFromBytes(text.toString().getBytes(StandardCharsets.UTF_8));
        return HexFormat.of().toHexDigits(digest.getMostSignificantBits());
    }

    /** Splits the rule into one for each template and one for its outbox, which together do the same. */
    List<Rule> parts() {
        List<Template> none = List.of();
        Epochs noEpochs = new Epochs(none, "");
        Outbox noOutbox = new Outbox("", List.of());
        List<Rule> parts = new ArrayList<>();
        tags.forEach(each -> parts.add(part(List.of(each), none, none, noEpochs, noOutbox)));
        keys.forEach(each -> parts.add(part(none, List.of(each), none, noEpochs, noOutbox)));
        patterns.forEach(each -> parts.add(part(none, none, List.of(each), noEpochs, noOutbox)));
        for (Template each : epochs.templates()) {
            parts.add(part(none, none, none, new Epochs(List.of(each), epochs.version()), noOutbox));
        }
        if (!outbox.column().isEmpty()) {
            parts.add(part(none, none, none, noEpochs, outbox));
        }
        return parts;
    }

    private Rule part(List<Template> itsTags, List<Template> itsKeys, List<Template> itsPatterns,
            Epochs itsEpochs, Outbox itsOutbox) {
        return new Rule(
                table, itsTags, itsKeys, itsPatterns, ops, columns, immutable, itsEpochs, itsOutbox, bulk);
    }

    /** {@code countRow} gives the row's number among those of its transaction that fired this rule. */
    void apply(Change change, Event event, LongSupplier countRow) {
        if (!ops.contains(change.op())) {
            return;
        }
        if (change.op().equals("u") && !columns.isEmpty()
                && columns.stream().noneMatch(column -> change.mayHaveChanged(column, immutable))) {
            return;
        }
        Function<String, Object> before =
                change.op().equals("c") ? null : column -> change.before(column, immutable);
        Function<String, Object> after = change.op().equals("d") ? null : change::after;
        long pastBulk = bulk == 0 ? 0 : countRow.getAsLong() - bulk;
        if (pastBulk <= 0 && before != null) {
            event.add(this, before);
        }
        if (pastBulk <= 0 && after != null) {
            event.add(this, after);
        }
        if (pastBulk == 1) {
            // The whole transaction has committed by now, so this also stands for the rows to come.
            event.add(this, Event.unknownRow(change.table(), Unknown.LARGE_TRANSACTION));
        }
        epochs.apply(before, after, event);
        outbox.apply(change, event);
    }
}
