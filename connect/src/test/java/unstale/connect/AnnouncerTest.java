package unstale.connect;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static unstale.connect.Debezium.heartbeat;
import static unstale.connect.Debezium.insert;
import static unstale.connect.Debezium.read;

import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.junit.jupiter.api.Test;

/** Which beats carry the list of covers. */
class AnnouncerTest {
    private final Transform transform = Transform.with("rules.o.tags", tags(200));

    @Test
    void aShortListIsInEveryBeat() {
        assertEquals(List.of(0L, 1L, 2L, 3L), listedBeats(10, 4));
    }

    @Test
    void aLongerListComesAsOftenAsItsSizeAllowsAndAlwaysWithinTenSeconds() {
        assertEquals(List.of(0L, 12L, 24L, 36L), listedBeats(50, 40));
        assertEquals(List.of(0L, 35L, 70L), listedBeats(990, 80));
    }

    @Test
    void rareHeartbeatsDoNotLetTenSecondsPass() {
        Announcer announcer = announcer(990);
        for (long second = 0; second <= 15; second += 5) {
            Event event = announcer.heartbeat(new Event("bank"), TimeUnit.SECONDS.toNanos(second));
            assertNotNull(event.toMap().get("covers"));
        }
    }

    @Test
    void theFirstBeatAndEachThatMayShowALossHasTheListThoughAHeartbeatJustHadIt() {
        assertNotNull(transform.event(heartbeat()).get("covers"));
        assertEquals(List.of(true, false, true, false, true, false), LongStream.of(5, 6, 8, 9, 3, 4)
                .mapToObj(seq -> transform.event(insert("unstale_beat", beat(seq))).containsKey("covers"))
                .toList());
        assertNotNull(transform.event(read("unstale_beat", "last", beat(5))).get("covers"));
    }

    @Test
    void aRetryGetsTheSameEvent() {
        assertEquals(transform.event(heartbeat()), transform.event(heartbeat()));
        for (long seq = 1; seq <= 2; seq++) {
            assertEquals(transform.event(insert("unstale_beat", beat(seq))),
                    transform.event(insert("unstale_beat", beat(seq))));
        }
    }

    @Test
    void aBeatWithoutTheListHasItsDigest() {
        transform.event(insert("unstale_beat", beat(1)));
        Map<String, Object> event = transform.event(insert("unstale_beat", beat(2)));
        assertNull(event.get("covers"));
        assertEquals(16, ((String) event.get("covers_digest")).length());
    }

    @Test
    void noReleaseMayChangeTheDigest() {
        // The worker's test_continuity.py pins the same.
        assertEquals("061104db9f9c7b08", Covers.digest(List.of(
                Map.of("kind", "tag", "shape", "é:*", "prefix", "é:", "rule", "r1"),
                Map.of("kind", "tag", "shape", "banner", "prefix", "banner", "rule", "r1"))));
    }

    /** The numbers of the beats that carry the list, at four beats a second. */
    private static List<Long> listedBeats(int templates, int beats) {
        Announcer announcer = announcer(templates);
        return LongStream.range(0, beats)
                .filter(seq -> announcer.beat(new Event("bank"), seq, false, seq * 250_000_000)
                        .toMap().containsKey("covers"))
                .boxed().toList();
    }

    private static Announcer announcer(int templates) {
        return new Announcer(Covers.of(Settings.parse(Map.of(
                "source", "bank", "rules", "o", "rules.o.table", "t", "rules.o.tags", tags(templates)))));
    }

    private static String tags(int count) {
        return IntStream.range(0, count).mapToObj(n -> "name" + n + ":{id}").collect(Collectors.joining(","));
    }

    private static Object[] beat(long seq) {
        return new Object[] {"source_name", "bank", "beat_seq", seq, "beat_ms", seq};
    }
}
