package peer;

import java.util.List;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;

/** A chunk step over the numbers 1 to `count`. A `skipLimit` of 0 skips nothing, and `tries` includes the first. */
record Chunks(
        long count,
        int size,
        UnaryOperator<Long> read,
        UnaryOperator<Long> process,
        Consumer<List<? extends Long>> write,
        int skipLimit,
        int tries) {

    static class Skippable extends RuntimeException {}

    static class Retryable extends RuntimeException {}
}
