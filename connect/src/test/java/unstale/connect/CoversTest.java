package unstale.connect;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static unstale.connect.Debezium.heartbeat;

import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** How a source announces its rules. */
class CoversTest {

    @Test
    void eachTemplateComesWithAFingerprintThatNoReleaseMayChange() {
        assertEquals(
                List.of(Map.of("kind", "tag", "shape", "order:*", "prefix", "order:",
                                "rule", "952a2f7491b931b6"),
                        Map.of("kind", "key", "shape", "cust:*", "prefix", "cust:",
                                "rule", "b00377d096fc339c")),
                covers());
    }

    @Test
    void templatesWithoutPlaceholdersAreIncluded() {
        assertEquals(List.of("orders", "list:\\*"),
                field("shape", covers("rules.o.tags", "orders", "rules.c.keys", "list:*")));
    }

    @ParameterizedTest
    @CsvSource({"table, public.invoices", "tags, order:{other}", "ops, u", "columns, id", "immutable, id"})
    void aChangedRuleChangesOnlyItsOwnFingerprint(String setting, String value) {
        List<?> before = field("rule", covers());
        List<?> after = field("rule", covers("rules.o." + setting, value));
        assertNotEquals(before.get(0), after.get(0));
        assertEquals(before.get(1), after.get(1));
    }

    @Test
    void orderAndSpacingChangeNoFingerprint() {
        assertEquals(field("rule", covers("rules.o.columns", "a,b", "rules.o.ops", "c,u,d")),
                field("rule", covers("rules.o.columns", " b , a")));
    }

    @Test
    void anAddedTemplateLeavesTheOthersTheFingerprintThatTheyHadAlone() {
        List<?> covers = covers("rules.o.keys", "sum:{id}");
        assertEquals("952a2f7491b931b6", field("parts", covers).get(0));
        assertEquals(field("parts", covers).subList(0, 2),
                field("parts", covers("rules.o.keys", "sum:{id},more:{id}")).subList(0, 2));
    }

    @ParameterizedTest
    @CsvSource({"tags, 'order:{id},order:{other}'", "patterns, order:{id}*", "ops, u", "columns, id"})
    void whatChangesHowATemplateIsNamedChangesItsCovers(String setting, String value) {
        assertNotEquals(field("parts", covers("rules.o.keys", "sum:{id}")),
                field("parts", covers("rules.o.keys", "sum:{id}", "rules.o." + setting, value)));
    }

    @Test
    void bulkChangesNoFingerprint() {
        assertEquals(covers(), covers("rules.o.bulk", "5"));
    }

    private static List<?> covers(String... changes) {
        return (List<?>) Transform.with(changes).event(heartbeat()).get("covers");
    }

    private static List<?> field(String name, List<?> covers) {
        return covers.stream().map(cover -> ((Map<?, ?>) cover).get(name)).toList();
    }
}
