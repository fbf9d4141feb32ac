package unstale.connect;

import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** Decides which beats and heartbeats carry the list of covers. The others carry only its digest. */
final class Announcer {
    /** A list of this size, which is about 25 templates, is cheap enough to send every time. */
    private static final int SHORT_BYTES = 2500;
    private static final int BYTES_PER_SECOND = 1500;
    /** This leaves a worker the time to apply the list within ten seconds. */
    private static final long LONGEST_PAUSE_NS = TimeUnit.SECONDS.toNanos(9);

    private final List<Map<String, String>> covers;
    private final String digest;
    private final long pauseNs;
    private Long listedNs;
    private long previousNs;
    private Long nextSeq;

    Announcer(List<Map<String, String>> covers) {
        this.covers = covers;
        this.digest = Covers.digest(covers);
        long bytes = Template.bytes(covers.toString());
        this.pauseNs = bytes <= SHORT_BYTES
                ? 0
                : Math.min(TimeUnit.SECONDS.toNanos(bytes) / BYTES_PER_SECOND, LONGEST_PAUSE_NS);
    }

    Event heartbeat(Event event, long nowNs) {
        return announce(event, false, nowNs);
    }

    /**
     * An older worker ignores the digest, and acts on the last list that it saw. So a task's first beat
     * carries the list, and so does each beat that may show a loss.
     */
    Event beat(Event event, long seq, boolean isSnapshot, long nowNs) {
        boolean isNext = nextSeq != null && nextSeq == seq;
        nextSeq = seq + 1;
        return announce(event, isSnapshot || !isNext, nowNs);
    }

    private Event announce(Event event, boolean mustList, long nowNs) {
        // The next chance will probably take as long to come as this one did.
        long nextChanceNs = nowNs + (nowNs - previousNs);
        previousNs = nowNs;
        if (mustList || listedNs == null || nextChanceNs - listedNs >= pauseNs) {
            listedNs = nowNs;
            return event.with("covers", covers);
        }
        return event.with("covers_digest", digest);
    }
}
