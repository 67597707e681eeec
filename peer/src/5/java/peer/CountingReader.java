package peer;

import org.springframework.batch.item.support.AbstractItemCountingItemStreamItemReader;

/** Stores its position under `numbers.read.count`. */
class CountingReader extends AbstractItemCountingItemStreamItemReader<Long> {
    private final Chunks chunks;

    CountingReader(Chunks chunks) {
        this.chunks = chunks;
        setName("numbers");
    }

    @Override
    protected Long doRead() {
        int number = getCurrentItemCount();
        try {
            return number > chunks.count() ? null : chunks.read().apply((long) number);
        } catch (Chunks.Retryable error) {
            setCurrentItemCount(number - 1); // or a retry would pass over this number
            throw error;
        }
    }

    // The count is all the state that it has.

    @Override
    protected void jumpToItem(int index) {}

    @Override
    protected void doOpen() {}

    @Override
    protected void doClose() {}
}
