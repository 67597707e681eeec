package peer;

import org.springframework.batch.infrastructure.item.support.AbstractItemCountingItemStreamItemReader;

/** Stores its position under `numbers.read.count`. */
class CountingReader extends AbstractItemCountingItemStreamItemReader<Long> {
    private final Chunks chunks;

    CountingReader(Chunks chunks) {
        this.chunks = chunks;
        setName("numbers");
        setMaxItemCount((int) chunks.count());
    }

    @Override
    protected Long doRead() {
        return chunks.read().apply((long) getCurrentItemCount());
    }

    // The count is all the state that it has.

    @Override
    protected void jumpToItem(int index) {}

    @Override
    protected void doOpen() {}

    @Override
    protected void doClose() {}
}
